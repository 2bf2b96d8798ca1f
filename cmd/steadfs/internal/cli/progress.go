package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	barWidth    = 30
	redrawEvery = 100 * time.Millisecond
)

// ProgressBar redraws one line of a terminal, and is silent anywhere else.
type ProgressBar struct {
	terminal io.Writer
	drawn    bool
}

// NewProgressBar returns a bar that draws on w.
func NewProgressBar(w io.Writer) *ProgressBar {
	if isTerminal(w) {
		return &ProgressBar{terminal: w}
	}
	return new(ProgressBar)
}

// Visible reports whether the bar draws anything.
func (b *ProgressBar) Visible() bool { return b.terminal != nil }

// Show draws the bar.
func (b *ProgressBar) Show(done, total int64) {
	if b.terminal != nil && total > 0 {
		b.drawn = true
		fmt.Fprintf(b.terminal, "\r[%-*s] %3d%% of %s\x1b[K", barWidth, strings.Repeat("#", int(done*barWidth/total)), done*100/total, SizeText(total))
	}
}

// Clear empties the bar's line, so that something else can be printed.
func (b *ProgressBar) Clear() {
	if b.drawn {
		b.drawn = false
		fmt.Fprint(b.terminal, "\r\x1b[K")
	}
}

// Follow keeps the bar at done until stop is called, which clears it.
func (b *ProgressBar) Follow(done *atomic.Int64, total int64) (stop func()) {
	stopDrawing := Beside(context.Background(), func(ctx context.Context) {
		for ok := true; ok; ok = pace.Sleep(ctx, redrawEvery) {
			b.Show(min(done.Load(), total), total)
		}
	})
	return func() {
		stopDrawing()
		b.Clear()
	}
}
