package registry

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

// Config says where a codec's schemas are. Client and Subject are required.
type Config struct {
	// Client reaches the registry. Codecs can share one.
	Client *sr.Client

	// Subject holds the topic's schemas. By Confluent's default it is the
	// topic's name followed by "-value", or by "-key". If it names a context,
	// as in ":.staging:orders-value", schema IDs are looked up there.
	Subject string

	// Register lets the first Encode add the codec's schema to the subject.
	// Default: the schema must be there already.
	Register bool

	// Patience is how long a record with an unknown schema ID waits before it counts
	// as corrupt, if no other record has that ID. Default: 30 seconds.
	Patience time.Duration

	// IgnoreRules reads and writes values as they are, even if their schema has
	// a data contract rule that transforms them, such as field encryption.
	// Default: such a schema is refused, because the codec applies no rules.
	IgnoreRules bool
}

func (c Config) validate() error {
	switch {
	case c.Client == nil:
		return errors.New("registry: nil Config.Client: make one with sr.NewClient")
	case c.Subject == "":
		return errors.New(`registry: empty Config.Subject: it is usually the topic's name followed by "-value"`)
	case c.Patience < 0:
		return errors.New("registry: negative Config.Patience")
	}
	addresses, _ := c.Client.OptValue(sr.URLs).([]string)
	for _, address := range addresses {
		// An unescaped password spills into other parts of the URL, which
		// the client's errors would quote.
		if u, err := url.Parse(address); err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return errors.New(`registry: bad URL in Config.Client: give "https://host:port", and the login with sr.BasicAuth`)
		}
	}
	return nil
}
