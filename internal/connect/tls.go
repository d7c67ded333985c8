package connect

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"regexp"
	"strings"
)

var switches = map[string]bool{"": false, "false": false, "0": false, "no": false, "true": true, "1": true, "yes": true}

func (s Settings) tlsConfig() (*tls.Config, error) {
	on, known := switches[squeeze(s[TLS].Value)]
	if !known {
		return nil, fmt.Errorf("unknown %s: want true or false", s[TLS].Name)
	}
	if !on && s[CA].Value+s[Cert].Value+s[Key].Value+s[ServerName].Value == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: s[ServerName].Value}
	if s[CA].Value != "" {
		authorities, err := s.pem(CA)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%s holds no PEM certificate: export one from a DER, JKS or PKCS#12 file first", s[CA].Name)
		}
	}
	if s[Cert].Value == "" {
		if s[Key].Value != "" {
			return nil, fmt.Errorf("%s needs %s", s[Key].Name, s[Cert].Name)
		}
		return config, nil
	}
	certificate, err := s.pem(Cert)
	if err != nil {
		return nil, err
	}
	key := certificate
	if s[Key].Value != "" {
		if key, err = s.pem(Key); err != nil {
			return nil, err
		}
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s must be a PEM certificate and its unencrypted key: %w", s[Cert].Name, s[Key].Name, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

var pemMarker = regexp.MustCompile(`-----(?:BEGIN|END) [A-Z0-9 ]+-----`)

// pem returns a setting that is PEM text, or else the file that it names.
func (s Settings) pem(f Field) ([]byte, error) {
	value := s[f].Value
	if strings.Contains(value, "-----") {
		// Continued lines in a properties file lose their line ends, and a variable may spell them out.
		return []byte(trimLines(pemMarker.ReplaceAllString(strings.ReplaceAll(value, `\n`, "\n"), "\n$0\n"))), nil
	}
	text, err := readText(value)
	switch {
	case err == nil:
		return []byte(text), nil
	case f == CA: // The others may hold a key.
		return nil, fmt.Errorf("%s: cannot read %.200q: %w", s[f].Name, value, err)
	}
	return nil, fmt.Errorf("%s: cannot read the file: %w", s[f].Name, err)
}
