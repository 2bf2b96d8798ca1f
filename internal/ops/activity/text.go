package activity

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// PerSecond writes a rate of calls.
func PerSecond(n float64) string {
	if n > 0 && n < 10 {
		return fmt.Sprintf("%.1f", n)
	}
	return humanize.Comma(int64(math.Round(n)))
}

// Throughput writes a rate of bytes, or a dash for none.
func Throughput(n float64) string {
	if n == 0 {
		return "-"
	}
	return humanize.IBytes(uint64(math.Ceil(n))) + "/s"
}

// Millis writes a time, or a dash for none.
func Millis(ms float64) string {
	switch {
	case ms == 0:
		return "-"
	case ms < 1:
		return fmt.Sprintf("%.2f ms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.1f ms", ms)
	}
	return fmt.Sprintf("%.1f s", ms/1000)
}
