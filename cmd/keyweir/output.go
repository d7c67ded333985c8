package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	barWidth = 30
	// keyWidth is how many bytes of a key or a name fit in a table.
	keyWidth = 64
)

// output writes results to standard output, and all else to standard error.
// A failed write is kept by the buffer, and comes out of Flush.
type output struct {
	*bufio.Writer
	stderr      io.Writer
	json, quiet bool

	nextProgress  time.Time
	progressShown bool
}

func (o *output) printf(format string, args ...any) {
	o.clearProgress()
	fmt.Fprintf(o, format, args...)
}

func (o *output) note(format string, args ...any) {
	o.clearProgress()
	fmt.Fprintf(o.stderr, format+"\n", args...)
}

// table prints rows whose cells are separated by tabs.
func (o *output) table(rows []string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join(rows, "\n"))
	_ = w.Flush() // A strings.Builder takes every write.
	for line := range strings.Lines(aligned.String()) {
		o.printf("%s\n", strings.TrimRight(line, " \n"))
	}
}

// printJSON also escapes the characters that JSON allows and terminals obey.
func (o *output) printJSON(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	safe := make([]byte, 0, len(data)+1)
	for _, r := range string(data) {
		if !unprintable(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	o.clearProgress()
	_, err = o.Write(append(safe, '\n'))
	return err
}

// progress stays silent for the first second. Then it rewrites one line on a
// terminal, and adds a line every few seconds anywhere else.
func (o *output) progress(step string, done, total int64) {
	now := time.Now()
	if o.nextProgress.IsZero() {
		o.nextProgress = now.Add(time.Second)
	}
	if o.quiet || now.Before(o.nextProgress) {
		return
	}
	line := fmt.Sprintf("%s: %s of %s", step, digits(min(done, total)), digits(total))
	if file, ok := o.stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		fmt.Fprint(o.stderr, "\r\x1b[K"+line)
		o.nextProgress, o.progressShown = now.Add(200*time.Millisecond), true
		return
	}
	o.note("%s", line)
	o.nextProgress = now.Add(5 * time.Second)
}

func (o *output) clearProgress() {
	if o.progressShown {
		fmt.Fprint(o.stderr, "\r\x1b[K")
		o.progressShown = false
	}
}

func unprintable(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }

// escape makes prose safe for a terminal.
func escape(text string) string {
	if !strings.ContainsFunc(text, unprintable) {
		return text
	}
	quoted := strconv.Quote(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// show prints up to limit bytes of a key or a value: bare if it is one plain
// word, and otherwise quoted, in the form that --key reads.
func show[T ~string | ~[]byte](data T, limit int) string {
	text := string(data)
	if len(text) > limit {
		return strconv.Quote(text[:limit]) + "..."
	}
	if text == "" || text[0] == '(' || text[0] == '"' || strings.Contains(text, " ") || strings.ContainsFunc(text, unprintable) {
		return strconv.Quote(text)
	}
	return text
}

// showNullable is show for data that may be missing, which is not the same as empty.
func showNullable(data []byte, limit int) string {
	if data == nil {
		return "(none)"
	}
	return show(data, limit)
}

func digits(n int64) string {
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

func bar(n, largest int64) string {
	return strings.Repeat("#", int((n*barWidth+largest-1)/max(largest, 1)*min(n, 1)))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
