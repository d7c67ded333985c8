package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"
)

type settings struct {
	brokers, topic, group, deadLetters, listen string
	concurrency                                int
	drain                                      time.Duration
}

// parseSettings takes each setting from its flag, or else from its variable:
// SERVICE_DEAD_LETTERS for -dead-letters. It writes only the help to out.
func parseSettings(args []string, getenv func(string) string, out io.Writer) (s settings, err error) {
	flags := flag.NewFlagSet("service", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&s.brokers, "brokers", "", "Kafka's `host:port` list; without it, an embedded broker with some traffic")
	flags.StringVar(&s.topic, "topic", Orders.Name(), "the `topic` of orders, which must exist")
	flags.StringVar(&s.deadLetters, "dead-letters", "orders.dlq", "the dead-letter `topic`, which must exist")
	flags.StringVar(&s.group, "group", "billing", "the consumer group's `name`")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:9464", "the `address` of the probes and metrics; in a container, :9464")
	flags.IntVar(&s.concurrency, "concurrency", 64, "how many calls may run at once")
	flags.DurationVar(&s.drain, "drain", 10*time.Second, "how long running calls may take to finish on a stop")
	flags.VisitAll(func(f *flag.Flag) {
		name := "SERVICE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := strings.TrimSpace(getenv(name)); value != "" && f.Value.Set(value) != nil {
			err = errors.Join(err, fmt.Errorf("%s is %q: want a value like %s", name, value, f.DefValue))
		}
		f.Usage += " [$" + name + "]"
	})
	switch parseErr := flags.Parse(args); {
	case errors.Is(parseErr, flag.ErrHelp):
		flags.SetOutput(out)
		flags.Usage()
		return s, parseErr
	case parseErr != nil:
		return s, fmt.Errorf("%w: see -help", parseErr)
	case flags.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q: separate brokers with commas, after -brokers", flags.Arg(0))
	case strings.TrimSpace(s.listen) == "":
		return s, errors.New("-listen is empty: give host:port, or :port for every interface")
	}
	return s, err
}
