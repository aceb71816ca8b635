package console

import (
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Charts are SVG whose lengths are percentages, so that they fit any width and need no inline style.

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

// segment is one part of a stacked bar.
type segment struct {
	Class    string
	Count    int
	X, Width string
}

// minShare keeps one failure among thousands in sight.
const minShare = 0.006

// stack lays out the segments that have a count.
func stack(segments ...segment) (shown []segment) {
	total := 0
	for _, s := range segments {
		if s.Count > 0 {
			total += s.Count
			shown = append(shown, s)
		}
	}
	x := 0.0
	for i, s := range shown {
		width := minShare + (1-minShare*float64(len(shown)))*float64(s.Count)/float64(total)
		shown[i].X, shown[i].Width = percent(x), percent(width)
		x += width
	}
	return shown
}

func fleetBar(c subject.FleetCounts) []segment {
	return stack(segment{Class: "ok", Count: c.OK}, segment{Class: "drift", Count: c.Drift},
		segment{Class: "failed", Count: c.Failed}, segment{Class: "never", Count: c.Never})
}

func resultsBar(counts map[subject.Result]int) []segment {
	var segments []segment
	for _, result := range []subject.Result{
		subject.ResultOK, subject.ResultDrift, subject.ResultFailed, subject.ResultSilent, subject.ResultUnknown,
		subject.ResultWaiting,
	} {
		segments = append(segments, segment{Class: string(result), Count: counts[result]})
	}
	return stack(segments...)
}

func batchBar(b *subject.BatchStatus) []segment {
	return stack(segment{Class: "ok", Count: b.Returned - b.Errors - b.Drift},
		segment{Class: "drift", Count: b.Drift}, segment{Class: "failed", Count: b.Errors},
		segment{Class: "silent", Count: b.Silent}, segment{Class: "running", Count: len(b.Active)},
		segment{Class: "waiting", Count: b.Pending})
}

// plot is a bar chart over time.
type plot struct {
	Title, Class string
	// Top is the count at the upper edge, and Total the sum of all bars.
	Top, Total int
	Bars       []bar
	Ticks      []tick
}

type bar struct {
	X, Y, Width, Height string
	Label               string
}

type tick struct{ X, Label string }

// roundUp returns the next number that is 2, 4, 6, 8 or 10 times a power of ten.
func roundUp(n int) int {
	for unit := 1; ; unit *= 10 {
		for _, factor := range []int{2, 4, 6, 8, 10} {
			if factor*unit >= n {
				return factor * unit
			}
		}
	}
}

func newPlot(title, class, noun string, o subject.Overview, of func(subject.PeriodCounts) int) plot {
	p := plot{Title: title, Class: class}
	for _, period := range o.Periods {
		p.Total += of(period)
		p.Top = max(p.Top, of(period))
	}
	p.Top = roundUp(p.Top)
	slot := 1 / float64(len(o.Periods))
	for i, period := range o.Periods {
		if n := of(period); n > 0 {
			height := max(float64(n)/float64(p.Top), 0.02)
			p.Bars = append(p.Bars, bar{
				X: percent(slot * (float64(i) + 0.12)), Width: percent(slot * 0.76),
				Y: percent(1 - height), Height: percent(height),
				Label: count(n, noun) + " from " + period.Start.Time().Format("Jan 2 15:04 UTC"),
			})
		}
	}
	p.Ticks = ticksOf(o)
	return p
}

// ticksOf marks a few round times within the periods.
func ticksOf(o subject.Overview) (ticks []tick) {
	if len(o.Periods) == 0 {
		return nil
	}
	const day, most = 24 * time.Hour, 5
	start := o.Periods[0].Start.Time()
	span := time.Duration(o.StepSeconds*len(o.Periods)) * time.Second
	gap, layout := day*(span/(most*day)+1), "Jan 2"
	for _, short := range []time.Duration{6 * time.Hour, time.Hour, 15 * time.Minute} {
		if span <= most*short {
			gap, layout = short, "15:04"
		}
	}
	for at := start.Truncate(gap); at.Before(start.Add(span)); at = at.Add(gap) {
		// A label at the very edge would be cut off.
		if share := float64(at.Sub(start)) / float64(span); share > 0.04 && share < 0.96 {
			ticks = append(ticks, tick{percent(share), at.Format(layout)})
		}
	}
	return ticks
}
