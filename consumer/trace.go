package consumer

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// maxLinks is the OpenTelemetry SDK's default limit.
const maxLinks = 128

var attemptKey = attribute.Key("keyweir.attempt")

// observe starts a call's span and clock. A single record's span continues the
// trace in its headers, and a batch's span links to each record's.
func (rt *route) observe(s *scope, records []*sched.Record) {
	tracer, first := rt.c.tracer, records[0]
	if rt.one != nil && first.Headers() != nil {
		s.ctx = tracer.Extract(s.ctx, first.Headers())
	}
	if tracer.Enabled() {
		s.ctx, s.span = tracer.Start(s.ctx, rt.process.Name, rt.process.Start...)
	}
	switch {
	case s.span == nil || !s.span.IsRecording():
	case rt.one != nil:
		s.span.SetAttributes(append(telemetry.Place(first.Partition(), first.Offset),
			semconv.KafkaMessageTombstone(first.Value() == nil), attemptKey.Int(attemptOf(first)))...)
	default:
		s.span.SetAttributes(semconv.MessagingBatchMessageCount(len(records)))
		rt.link(s.span, records)
	}
	if rt.c.processDuration.Enabled(s.ctx) {
		s.began = time.Now()
	}
}

// link puts sampled traces first, since only those are stored.
func (rt *route) link(span trace.Span, records []*sched.Record) {
	var sampled, others []trace.Link
	for _, r := range records {
		origin := trace.SpanContextFromContext(rt.c.tracer.Extract(context.Background(), r.Headers()))
		links := &others
		if origin.IsSampled() {
			links = &sampled
		}
		if origin.IsValid() && len(*links) < maxLinks {
			*links = append(*links, trace.Link{SpanContext: origin, Attributes: append(telemetry.Place(r.Partition(), r.Offset), attemptKey.Int(attemptOf(r)))})
		}
	}
	for _, link := range append(sampled, others[:min(len(others), maxLinks-len(sampled))]...) {
		span.AddLink(link)
	}
}

func (rt *route) report(s *scope, err error) {
	failure := failureKind(err)
	if !s.began.IsZero() {
		if seconds := time.Since(s.began).Seconds(); failure == "" {
			rt.c.processDuration.Record(s.ctx, seconds, rt.process.Measured...)
		} else {
			rt.c.processDuration.Record(s.ctx, seconds, rt.process.Attributes(failure))
		}
	}
	if s.span == nil {
		return
	}
	if failure != "" && s.span.IsRecording() {
		telemetry.Fail(s.span, failure, describe(err))
	}
	s.span.End()
}

// failureKind is the error.type attribute, or "" for success.
func failureKind(err error) string {
	if err == nil || errors.Is(err, errSkipped) {
		return ""
	}
	_, partly := errors.AsType[*recordErrors](err)
	_, panicked := errors.AsType[*guard.Panic](err)
	switch {
	case partly:
		return "partial"
	case errors.Is(err, errCutShort):
		return "cancelled"
	case errors.Is(err, ErrUnavailable):
		return "unavailable"
	case errors.Is(err, ErrUndecodable):
		return "undecodable"
	case errors.Is(err, ErrPermanent):
		return "permanent"
	case errors.Is(err, ErrCallTimeout):
		return "timeout"
	case panicked:
		return "panic"
	}
	return semconv.ErrorTypeOther.Value.AsString()
}

// traceDeadLetter starts the span of a dead letter, in the record's own trace.
// The letter keeps the record's headers, so a replay continues that trace too.
func (rt *route) traceDeadLetter(ctx context.Context, f Failure) (end func(error)) {
	send, began := telemetry.Send(rt.c.cfg.DeadLetter.Topic), time.Now()
	_, span := rt.c.tracer.Start(rt.c.tracer.Extract(ctx, f.Headers), send.Name, send.Start...)
	span.SetAttributes(attemptKey.Int(f.Attempt), attribute.String("keyweir.dead_letter.reason", failureKind(f.Err)))
	return func(err error) {
		rt.c.sends.Record(ctx, &send, failureKind(err), began)
		if err != nil {
			telemetry.Fail(span, failureKind(err), describe(err))
		}
		span.End()
	}
}
