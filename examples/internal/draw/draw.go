// Package draw formats the examples' figures for a plain terminal.
package draw

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Bar returns up to width columns, in the proportion of value to full.
// Anything above zero shows.
func Bar(value, full float64, width int) string {
	eighths := 0
	if value > 0 {
		eighths = max(1, int(math.Round(min(value/full, 1)*float64(width*8))))
	}
	bar := strings.Repeat("█", eighths/8)
	if part := eighths % 8; part > 0 {
		bar += string([]rune("▏▎▍▌▋▊▉")[part-1])
	}
	return bar
}

// Time returns d in milliseconds, or from one second on, in seconds.
func Time(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}
