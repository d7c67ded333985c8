package connect

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

var variables = [fieldCount]string{
	Properties: "KEYWEIR_PROPERTIES", Brokers: "KEYWEIR_BROKERS",
	TLS: "KEYWEIR_TLS", CA: "KEYWEIR_TLS_CA", Cert: "KEYWEIR_TLS_CERT", Key: "KEYWEIR_TLS_KEY", ServerName: "KEYWEIR_TLS_SERVER_NAME",
	SASL: "KEYWEIR_SASL", User: "KEYWEIR_USER", Password: "KEYWEIR_PASSWORD", Token: "KEYWEIR_TOKEN",
	Compression: "KEYWEIR_COMPRESSION", MaxRequestBytes: "KEYWEIR_MAX_REQUEST_BYTES", ClientID: "KEYWEIR_CLIENT_ID", Rack: "KEYWEIR_RACK",
}

var securityVariable = regexp.MustCompile(`(?i)^KEYWEIR_(TLS|SSL|SASL|SECURITY)`)

// FromEnv returns the settings in the KEYWEIR_ variables. A variable that looks like a
// security setting and is not one is an error, since ignoring it could mean plain text.
func FromEnv() (s Settings, _ error) {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		known := slices.Contains(variables[:], strings.ToUpper(name)) && os.Getenv(strings.ToUpper(name)) == value
		if value != "" && !known && securityVariable.MatchString(name) {
			return s, fmt.Errorf("unknown variable %q: the security settings are %s", name, strings.Join(variables[TLS:Token+1], ", "))
		}
	}
	for f, name := range variables {
		s[f] = Setting{name, strings.TrimSpace(os.Getenv(name))}
	}
	// Spaces may be part of a password, but a line end comes from a file.
	s[Password].Value = strings.TrimRight(os.Getenv(variables[Password]), "\r\n")
	return s, nil
}
