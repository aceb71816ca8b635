package output

import "strings"

// Color is the part of a terminal escape that selects one of Salt's colours.
type Color string

// Salt's colours.
const (
	Black   Color = "30"
	Red     Color = "31"
	Green   Color = "32"
	Yellow  Color = "33"
	Blue    Color = "34"
	Magenta Color = "35"
	Cyan    Color = "36"
	Gray    Color = "37"
	reset   Color = "0"
)

// Light returns the bold form of c.
func (c Color) Light() Color { return "1;" + c }

// Paint returns text in colour c.
func (c Color) Paint(text string) string { return c.escape() + text + reset.escape() }

func (c Color) escape() string { return "\x1b[0;" + string(c) + "m" }

func (p *printer) paint(c Color, text string) string {
	if !p.Color {
		return text
	}
	return c.Paint(text)
}

// strip disarms the terminal escapes in text that a minion sent.
func (p *printer) strip(text string) string {
	if p.KeepEscapes {
		return text
	}
	return strings.ReplaceAll(text, "\x1b", "?")
}
