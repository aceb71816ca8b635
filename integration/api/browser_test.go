package api

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// browser is Chromium with one tab, on a console. A script's error or a breach of the security policy fails its test.
type browser struct {
	t    testing.TB
	ctx  context.Context
	base string
}

// newBrowser skips the test if Chromium is not installed.
func newBrowser(t testing.TB, base string) *browser {
	t.Helper()
	harness.Need(t, "chromium")
	path, _ := exec.LookPath("chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.IgnoreCertErrors,
		chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.StartTimeout(harness.Patience),
		// With these it connects to nothing but the console.
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			// A page with an error's status is logged under network, and the tests ask for some.
			if message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("the browser says: %s", message)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		reading.Wait()
	})
	return &browser{t, ctx, base}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	harness.Check(b.t, chromedp.Do(ctx, steps...))
}

// load does something that leads to a page, and wants that page to have a status and to show all the parts.
func (b *browser) load(step chromedp.Action[chromedp.Void], status int, parts ...string) *browser {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, step)
	harness.Check(b.t, err)
	if int(response.Status) != status {
		b.t.Fatalf("%s: status %d, want %d:\n%s", response.URL, response.Status, status, b.text())
	}
	harness.Check(b.t, harness.Holds(b.text(), parts...))
	return b
}

func (b *browser) open(path string, status int, parts ...string) *browser {
	b.t.Helper()
	return b.load(chromedp.Navigate(b.base+path), status, parts...)
}

// press puts the focus on the link or button whose text begins so, and presses Enter.
func (b *browser) press(label string, status int, parts ...string) *browser {
	b.t.Helper()
	b.focus("main a, main button, header button, header a", label)
	return b.load(chromedp.KeyEvent(kb.Enter), status, parts...)
}

// tick presses the space bar on the box whose label begins so.
func (b *browser) tick(label string) *browser {
	b.t.Helper()
	b.focus("label", label)
	b.do(chromedp.KeyEvent(" "))
	return b
}

func (b *browser) focus(selector, label string) {
	b.t.Helper()
	script := fmt.Sprintf(`{
		const all = [...document.querySelectorAll(%q)].filter((e) => e.innerText.trim().startsWith(%q));
		const found = all.find((e) => e.closest("main")) ?? all[0];
		found?.focus();
		found !== undefined;
	}`, selector, label)
	if !evaluate[bool](b, script) {
		b.t.Fatalf("there is no %q to choose in:\n%s", label, b.text())
	}
}

// search uses the key that leads to the search field, and replaces its text.
func (b *browser) search(text string, status int, parts ...string) *browser {
	b.t.Helper()
	b.do(chromedp.KeyEvent("/"))
	evaluate[string](b, `document.activeElement.value = ""`)
	return b.load(chromedp.KeyEvent(text+kb.Enter), status, parts...)
}

// logIn fills in the form on the page.
func (b *browser) logIn(user, password string, status int, parts ...string) *browser {
	b.t.Helper()
	evaluate[string](b, `{ const name = document.querySelector("[name=username]"); name.focus(); name.value = ""; }`)
	return b.load(chromedp.KeyEvent(user+kb.Tab+password+kb.Enter), status, parts...)
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	harness.Check(b.t, err)
	return result
}

// text returns what a user reads, with one space for any run of white space. It is "" between two pages.
func (b *browser) text() string {
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
	return strings.Join(strings.Fields(text), " ")
}

// await waits until the page has come to show the parts by itself.
func (b *browser) await(parts ...string) *browser {
	b.t.Helper()
	harness.Await(b.t, "the page to change", func() error { return harness.Holds(b.text(), parts...) })
	return b
}

// lacks also searches what is folded away or only in an attribute.
func (b *browser) lacks(parts ...string) *browser {
	b.t.Helper()
	lacks(b.t, "the page", evaluate[string](b, `document.documentElement.outerHTML`), parts...)
	return b
}

// become sets the width of the window, and the user's choice of light or dark.
func (b *browser) become(width int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, 800))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	harness.Check(b.t, err)
}
