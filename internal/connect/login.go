package connect

import (
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const mechanisms = "plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam"

// mechanism returns the login, or nil if none is set or needed.
func (s Settings) mechanism(needed bool) (sasl.Mechanism, error) {
	user, password := s[User].Value, s[Password].Value
	var mechanism sasl.Mechanism
	switch squeeze(s[SASL].Value) {
	case "":
		for _, f := range []Field{User, Password, Token} {
			if s[f].Value != "" {
				return nil, fmt.Errorf("%s needs %s: %s", s[f].Name, s[SASL].Name, mechanisms)
			}
		}
		if needed {
			return nil, fmt.Errorf("security.protocol needs %s: %s", s[SASL].Name, mechanisms)
		}
		return nil, nil
	case "oauthbearer":
		if s[Token].Value == "" {
			return nil, fmt.Errorf("%s is oauthbearer, which needs a token in %s", s[SASL].Name, variables[Token])
		}
		return oauth.Auth{Token: s[Token].Value}.AsMechanism(), nil
	case "awsmskiam":
		return s.iam()
	case "plain":
		mechanism = plain.Auth{User: user, Pass: password}.AsMechanism()
	case "scramsha256":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "scramsha512":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	default:
		return nil, fmt.Errorf("unknown %s: want %s", s[SASL].Name, mechanisms)
	}
	if user == "" || password == "" {
		return nil, fmt.Errorf("%s needs %s, and a password in %s", s[SASL].Name, s[User].Name, s[Password].Name)
	}
	return mechanism, nil
}

// iam takes keys from AWS's own variables. Finding and renewing a role's keys would take its SDK.
func (s Settings) iam() (sasl.Mechanism, error) {
	get := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	keys := aws.Auth{AccessKey: get("AWS_ACCESS_KEY_ID"), SecretKey: get("AWS_SECRET_ACCESS_KEY"), SessionToken: get("AWS_SESSION_TOKEN")}
	if keys.AccessKey == "" || keys.SecretKey == "" {
		return nil, fmt.Errorf("%s is aws-msk-iam, which needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", s[SASL].Name)
	}
	return keys.AsManagedStreamingIAMMechanism(), nil
}
