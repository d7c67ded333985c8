package connect

import (
	"errors"
	"regexp"
	"strings"
)

const jaasOptionPattern = `([\w.]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w$.-]+)\s*`

var (
	jaasEntry  = regexp.MustCompile(`^(?:\w+\.)*(\w+)\s+(?i:required|requisite|sufficient|optional)\s*((?:` + jaasOptionPattern + `)*);?$`)
	jaasOption = regexp.MustCompile(jaasOptionPattern)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// parseJAAS returns the user and the password in a value of sasl.jaas.config.
func parseJAAS(text string) (user, password string, _ error) {
	entry := jaasEntry.FindStringSubmatch(text)
	if entry == nil {
		return "", "", errors.New(`want MODULE required username="..." password="..."; with straight quotes, ` +
			`and a backslash at the end of each line but the last`)
	}
	switch entry[1] {
	case "PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule", "IAMLoginModule":
	default:
		return "", "", errors.New("its login module is not one for " + mechanisms)
	}
	for _, option := range jaasOption.FindAllStringSubmatch(entry[2], -1) {
		value := option[2]
		if value[0] == '"' || value[0] == '\'' {
			value = jaasEscape.ReplaceAllString(value[1:len(value)-1], "$1")
		}
		switch strings.ToLower(option[1]) {
		case "username":
			user = value
		case "password":
			password = value
		default:
			return "", "", errors.New("only its options username and password are supported")
		}
	}
	return user, password, nil
}
