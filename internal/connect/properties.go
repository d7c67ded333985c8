package connect

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

// propertiesFile is what a client.properties file says.
type propertiesFile struct {
	settings   Settings
	needsLogin bool
	tlsSetting string // the name of one that has no use without TLS
}

var (
	// verbatimLine matches settings that only librdkafka has. It takes a backslash as it is, and Java as an escape.
	verbatimLine = regexp.MustCompile(`(?mi)^(?:sasl[._-](?:username|password)|ssl[._-](?:ca|certificate|key)[._-]location)\b.*$`)
	placeholder  = regexp.MustCompile(`^(?:\{\{.*\}\}|\$\{.*\})$`)
	plainName    = regexp.MustCompile(`^[a-z]{1,20}(?:\.[a-z0-9]{1,20}){1,8}$`)
)

func readProperties(path string) (*propertiesFile, error) {
	text, err := readText(path)
	if err != nil {
		if strings.Contains(path, "=") { // the settings themselves, in place of a path
			return nil, fmt.Errorf("want the path of a file: %w", err)
		}
		return nil, fmt.Errorf("cannot read %.200q: %w", path, err)
	}
	text = verbatimLine.ReplaceAllStringFunc(text, func(line string) string { return strings.ReplaceAll(line, `\`, `\\`) })
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(text))
	if err != nil { // Its text may quote a secret.
		return nil, errors.New(`not a properties file: each line needs a name before its "=", and \u needs four hex digits`)
	}
	file := &propertiesFile{settings: propertyNames}
	place := "the first setting"
	for _, written := range parsed.Keys() {
		value, _ := parsed.Get(written)
		name := strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(written))
		err := file.read(name, strings.TrimSpace(value))
		// A name that is not known may be the rest of a password that was broken over two lines.
		if !errors.Is(err, errUnknownProperty) && plainName.MatchString(name) || plainName.MatchString(written) && value != "" {
			place = name
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place, err)
		}
		place = "the setting after " + cmp.Or(plainName.FindString(name), "one that is ignored")
	}
	return file, file.checkProtocol()
}

var errUnknownProperty = errors.New("keyweir does not know this setting: correct it or remove it")

func (p *propertiesFile) read(name, value string) error {
	if strings.HasPrefix(name, "ssl.") && value != "" {
		p.tlsSetting = name
	}
	if f, ok := propertyFields[name]; ok {
		if name == "ssl.ca.location" && value == "probe" { // the system's certificates
			return nil
		}
		return p.set(f, name, value)
	}
	if only, ok := fixedProperties[name]; ok {
		if !only.accepts.MatchString(value) {
			return errors.New(only.advice)
		}
		return nil
	}
	switch name {
	case "security.protocol":
		protocol := squeeze(value)
		if !slices.Contains([]string{"plaintext", "ssl", "saslplaintext", "saslssl"}, protocol) {
			return errors.New("want PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, with no quotes or comment")
		}
		p.needsLogin = p.needsLogin || strings.HasPrefix(protocol, "sasl")
		return p.set(TLS, name, fmt.Sprint(strings.HasSuffix(protocol, "ssl")))
	case "sasl.jaas.config":
		user, password, err := parseJAAS(value)
		if err != nil {
			return err
		}
		return cmp.Or(p.set(User, name, user), p.set(Password, name, password))
	}
	if !ignored(name) {
		return errUnknownProperty
	}
	return nil
}

func (p *propertiesFile) set(f Field, name, value string) error {
	switch earlier := p.settings[f]; {
	case value == "":
		return nil
	case strings.ContainsRune(value, utf8.RuneError):
		return errors.New("its value is not UTF-8: save the file as UTF-8")
	case placeholder.MatchString(value):
		return errors.New("it still holds a placeholder: fill it in")
	case earlier.Value != "" && !same(f, earlier.Value, value):
		return fmt.Errorf("it disagrees with %s: keep one of the two", earlier.Name)
	}
	p.settings[f] = Setting{name, value}
	return nil
}

// checkProtocol refuses what other clients would ignore before they connect in plain text or without a login.
func (p *propertiesFile) checkProtocol() error {
	for _, f := range []Field{SASL, User, Password} {
		if p.settings[f].Value != "" && !p.needsLogin {
			return fmt.Errorf("%s needs security.protocol=SASL_SSL, or SASL_PLAINTEXT for no encryption", p.settings[f].Name)
		}
	}
	if p.tlsSetting != "" && p.settings[TLS].Value != "true" {
		return fmt.Errorf("%s needs security.protocol=SSL or SASL_SSL", p.tlsSetting)
	}
	return nil
}
