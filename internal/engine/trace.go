package engine

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// maxLinks is the OpenTelemetry SDK's default limit.
const maxLinks = 128

var attemptKey = attribute.Key("keyweir.attempt")

// observe starts a call's span and clock. A single record's span continues the
// trace in its headers, and a batch's span links to each record's.
func (rt *Route) observe(s *scope, records []*sched.Record) {
	tracer, first := rt.e.tracer, records[0]
	if s.headers != nil {
		s.ctx = tracer.Extract(s.ctx, s.headers)
	}
	if tracer.Enabled() {
		s.ctx, s.span = tracer.Start(s.ctx, rt.process.Name, rt.process.Start...)
	}
	switch {
	case s.span == nil || !s.span.IsRecording():
	case rt.spec.One != nil:
		s.span.SetAttributes(append(telemetry.Place(first.Partition().Index, first.Offset),
			semconv.KafkaMessageTombstone(first.Value() == nil), attemptKey.Int(Attempt(first)))...)
	default:
		s.span.SetAttributes(semconv.MessagingBatchMessageCount(len(records)))
		rt.link(s.span, records)
	}
	if rt.e.processDuration.Enabled(s.ctx) {
		s.began = time.Now()
	}
}

// link puts sampled traces first, since only those are stored.
func (rt *Route) link(span trace.Span, records []*sched.Record) {
	var sampled, others []trace.Link
	for _, r := range records {
		origin := trace.SpanContextFromContext(rt.e.tracer.Extract(context.Background(), Headers(r)))
		links := &others
		if origin.IsSampled() {
			links = &sampled
		}
		if origin.IsValid() && len(*links) < maxLinks {
			attributes := append(telemetry.Place(r.Partition().Index, r.Offset), attemptKey.Int(Attempt(r)))
			*links = append(*links, trace.Link{SpanContext: origin, Attributes: attributes})
		}
	}
	for _, link := range append(sampled, others[:min(len(others), maxLinks-len(sampled))]...) {
		span.AddLink(link)
	}
}

func (rt *Route) report(s *scope, err error) {
	failure := failureKind(err)
	if !s.began.IsZero() {
		if seconds := time.Since(s.began).Seconds(); failure == "" {
			rt.e.processDuration.Record(s.ctx, seconds, rt.process.Measured...)
		} else {
			rt.e.processDuration.Record(s.ctx, seconds, rt.process.Attributes(failure))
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
	if _, deferred := deferral(err); err == nil || deferred || errors.Is(err, ErrSkipped) {
		return ""
	}
	_, partly := errors.AsType[*RecordErrors](err)
	_, panicked := errors.AsType[*guard.Panic](err)
	switch {
	case partly:
		return "partial"
	case errors.Is(err, errCutShort), errors.Is(err, errTakenBack):
		return "cancelled"
	case errors.Is(err, keyweir.ErrUnavailable):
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
func (rt *Route) traceDeadLetter(ctx context.Context, l Letter) (end func(error)) {
	send, began := telemetry.Send(rt.policy.DeadLetter.Topic), time.Now()
	_, span := rt.e.tracer.Start(rt.e.tracer.Extract(ctx, l.Headers), send.Name, send.Start...)
	span.SetAttributes(attemptKey.Int(l.Attempts), attribute.String("keyweir.dead_letter.reason", failureKind(l.Err)))
	return func(err error) {
		if errors.Is(err, deadletter.ErrUnsent) {
			rt.e.sends.RecordUnsent(ctx, &send, failureKind(err), began)
		} else {
			rt.e.sends.Record(ctx, &send, failureKind(err), began)
		}
		if err != nil {
			telemetry.Fail(span, failureKind(err), describe(err))
		}
		span.End()
	}
}
