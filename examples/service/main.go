// Service is a consumer as one would deploy it: Prometheus metrics, OTLP traces
// if the OTEL_ variables ask for them, probes, and a clean stop on SIGTERM.
// Without -brokers it runs on an embedded broker, with a little traffic.
//
// This file is the use of keyweir. The others are the settings, the exporters
// and the embedded broker.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/statuspage"
)

type OrderID string

type Order struct {
	ID    OrderID `json:"id"`
	Cents int     `json:"cents"`
}

var Orders = keyweir.NewTopic("orders", keying.String[OrderID]("order"), func(o Order) OrderID { return o.ID })

func charge(ctx context.Context, m consumer.Message[OrderID, Order]) error {
	if m.Value.Cents < 0 {
		return consumer.Permanent(errors.New("the amount is negative"))
	}
	select {
	case <-time.After(20 * time.Millisecond): // stands in for a call to a payment provider
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serve consumes until ctx ends. The probes and metrics answer until the drain is over.
func serve(ctx context.Context, s settings, listener net.Listener, log *slog.Logger) error {
	cluster := keyweir.Cluster{Brokers: []string{s.brokers}, Logger: log}
	metrics, flush, err := export(ctx, &cluster)
	if err != nil {
		return err
	}
	defer flush()
	if s.brokers == "" {
		stop, err := rehearse(ctx, s, &cluster)
		if err != nil {
			return err
		}
		defer stop()
	}

	c, err := consumer.New(consumer.Config{
		Cluster:      cluster,
		Group:        s.group,
		Concurrency:  s.concurrency,
		DrainTimeout: s.drain,
		CallTimeout:  30 * time.Second,
		DeadLetter:   consumer.DeadLetter{Topic: s.deadLetters},
	}, consumer.Handle(Orders.WithName(s.topic), charge))
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /livez", c.Liveness())
	mux.Handle("GET /readyz", c.Readiness())
	mux.Handle("GET /status", statuspage.New(c, statuspage.Options{}))
	mux.Handle("GET /metrics", metrics)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		stop() // a service that cannot be probed should not go on
	}()
	log.Info("serving /metrics, /livez and /readyz", "address", listener.Addr().String())

	err = errors.Join(c.Run(ctx), server.Close())
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		err = errors.Join(err, serveErr)
	}
	return err
}

func main() {
	s, err := parseSettings(os.Args[1:], os.Getenv, os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the drain
	listener, err := net.Listen("tcp", s.listen)
	if err == nil {
		err = serve(ctx, s, listener, log)
	}
	if err != nil {
		log.Error("the service failed", "error", err)
		os.Exit(1)
	}
}
