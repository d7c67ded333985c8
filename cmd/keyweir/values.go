package main

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// trimmedValues drops the spaces around every value of type string.
var trimmedValues = kong.TypeMapper(reflect.TypeFor[string](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
	var value string
	err := ctx.Scan.PopValueInto("string", &value)
	target.SetString(strings.TrimSpace(value))
	return err
}))

// verbatim is a value whose spaces count.
type verbatim string

// squeeze reduces a name to what tells it apart: "SCRAM_SHA-256" is "scramsha256".
func squeeze(name string) string {
	return strings.NewReplacer(" ", "", "-", "", "_", "").Replace(strings.ToLower(name))
}

// name is a topic, a group or other text that may not be empty. An unset shell
// variable would otherwise turn a filter into "everything".
type name string

func (n *name) UnmarshalText(text []byte) error {
	if *n = name(strings.TrimSpace(string(text))); *n == "" {
		return errors.New("the value is empty")
	}
	return nil
}

// recordKey is a key as typed, or in double quotes as keyweir prints it.
type recordKey []byte

func (k *recordKey) UnmarshalText(text []byte) error {
	key := strings.TrimSpace(string(text))
	if key == "" {
		return errors.New(`the key is empty: for records without one, pass '""'`)
	}
	if key[0] == '"' {
		var err error
		if key, err = strconv.Unquote(key); err != nil {
			return errors.New(`a key that starts with " must be quoted as keyweir prints it, such as "a\x00\"b"`)
		}
	}
	*k = append(recordKey{}, key...)
	return nil
}

// count is a whole number such as 5000, 5,000, 5k or 1m.
type count int64

var countPattern = regexp.MustCompile(`^(\d{1,12}|\d{1,3}(?:[,_ ]\d{3}){1,3}) ?([km]?)$`)

func (c *count) UnmarshalText(text []byte) error {
	parts := countPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(string(text))))
	if parts == nil {
		return fmt.Errorf("%q is not a count: want a whole number such as 5000, 5k or 1m", text)
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(squeeze(parts[1]), ",", ""), 10, 64)
	*c = count(n * map[string]int64{"": 1, "k": 1e3, "m": 1e6}[parts[2]])
	return err
}

// index is a partition or an offset, such as 966246 or 966,246.
type index int64

var indexPattern = regexp.MustCompile(`^(\d{1,18}|\d{1,3}(?:[,_ ]\d{3}){1,5})$`)

func (i *index) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if !indexPattern.MatchString(s) {
		return fmt.Errorf("%q is not a whole number from 0 up", text)
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(squeeze(s), ",", ""), 10, 64)
	*i = index(n)
	return err
}

// place is a moment or an offset. With neither, it is the earliest record.
type place struct {
	moment
	offset *int64
}

func (p *place) UnmarshalText(text []byte) error {
	var offset index
	switch {
	case squeeze(string(text)) == "earliest":
	case offset.UnmarshalText(text) == nil:
		p.offset = new(int64(offset))
	case p.moment.UnmarshalText(text) != nil:
		return fmt.Errorf("%q is no time or offset: want an age such as 90m, a time such as 2026-03-01T14:30:00Z, a number, or earliest", text)
	}
	return nil
}

// ratio is a skew, such as 2 or 1.5x.
type ratio float64

func (r *ratio) UnmarshalText(text []byte) error {
	f, err := strconv.ParseFloat(strings.Trim(string(text), " \txX"), 64)
	if *r = ratio(f); err != nil || !(f >= 1) {
		return fmt.Errorf("%q is not a skew: want a number from 1 up, such as 1.5", text)
	}
	return nil
}

// period is a length of time such as 90s, 1h30m or 2 days.
type period time.Duration

var (
	unitWords = strings.NewReplacer("seconds", "s", "second", "s", "secs", "s", "sec", "s", "minutes", "m", "minute", "m",
		"mins", "m", "min", "m", "hours", "h", "hour", "h", "days", "d", "day", "d", " ", "")
	daysPattern = regexp.MustCompile(`^(\d{1,5})d`)
)

func (p *period) UnmarshalText(text []byte) error {
	s := unitWords.Replace(strings.ToLower(string(text)))
	if parts := daysPattern.FindStringSubmatch(s); parts != nil {
		days, _ := strconv.Atoi(parts[1]) // At most five digits.
		s = strconv.Itoa(24*days) + "h" + s[len(parts[0]):]
	}
	d, err := time.ParseDuration(s)
	if *p = period(d); err != nil || d <= 0 {
		return fmt.Errorf("%q is not a length of time: want a number and a unit, such as 5s, 90m or 2d", text)
	}
	return nil
}

// moment is a time, or a period before now. A time without a zone is local.
type moment struct{ at time.Time }

func (m *moment) UnmarshalText(text []byte) error {
	s := strings.ToUpper(strings.TrimSpace(string(text)))
	var ago period
	if ago.UnmarshalText([]byte(strings.TrimSuffix(s, "AGO"))) == nil {
		m.at = time.Now().Add(-time.Duration(ago))
		return nil
	}
	s = strings.Replace(s, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, s, time.Local); err == nil {
			m.at = at
			return nil
		}
	}
	return fmt.Errorf("%q is not a time: want an age such as 90m or 2d, or a time such as 2026-03-01 or 2026-03-01T14:30:00Z", text)
}

// millis returns 0 only for a moment that was not given.
func (m moment) millis() int64 {
	if m.at.IsZero() {
		return 0
	}
	return max(m.at.UnixMilli(), 1)
}
