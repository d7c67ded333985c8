package connect

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// address is a name or a bracketed IPv6 address, and perhaps a port.
var address = regexp.MustCompile(`^(?:[\pL\pN._-]+|\[[\w:.%]+\])(?::(\d+))?$`)

// Seeds splits and checks broker addresses as people write them.
func Seeds(brokers []string) ([]string, error) {
	seeds := strings.FieldsFunc(strings.Join(brokers, ","), func(r rune) bool {
		return r == ',' || r == ';' || r == '\ufeff' || unicode.IsSpace(r)
	})
	if len(seeds) == 0 {
		return nil, errors.New(`empty Cluster.Brokers: give at least one "host:port"`)
	}
	for _, seed := range seeds {
		if strings.ContainsAny(seed, "/@") {
			// The address is not echoed, because a URL may hold a password.
			return nil, errors.New(`a URL in Cluster.Brokers: give plain "host:port", and set Cluster.TLS and Cluster.SASL for the rest`)
		}
		if strings.Contains(seed, "=") {
			// Nor is this, which may be another setting that ran into the list.
			return nil, errors.New(`a "=" in Cluster.Brokers: give only "host:port", with commas between addresses`)
		}
		parts := address.FindStringSubmatch(seed)
		if parts != nil && parts[1] != "" {
			if port, err := strconv.ParseUint(parts[1], 10, 16); err != nil || port == 0 {
				parts = nil
			}
		}
		if _, err := strconv.Atoi(seed); parts == nil || err == nil {
			return nil, fmt.Errorf(`bad address %q in Cluster.Brokers: want "host:port" with a port from 1 to 65535, `+
				`no quotes, and commas between addresses`, seed)
		}
	}
	return seeds, nil
}
