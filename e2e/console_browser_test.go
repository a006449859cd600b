//go:build browser

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// tab is a headless Chromium on one proxy's console. The test fails if the page
// throws, breaks its security policy or asks anything of another address.
type tab struct {
	t      *testing.T
	s      *harness.Scenario
	ctx    context.Context
	origin string

	mutex    sync.Mutex
	requests []string // as "METHOD /path?query"
}

func openConsole(t *testing.T, s *harness.Scenario, p *harness.Proxy, address string) *tab {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("install Chromium, or name it in CHROMIUM: %v", err)
	}
	launcher, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.StartTimeout(client.Patience))...)
	ctx, closeTab := chromedp.NewContext(launcher)
	b := &tab{t: t, s: s, ctx: ctx, origin: "http://" + p.AdminAddr}
	var watching sync.WaitGroup
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(b.patiently(), chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("--- the page\n%.3000s", text)
		}
		closeTab()
		stop()
		watching.Wait()
	})
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watching.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == chromedp.ConsoleError) {
				t.Errorf("%s:%d: %v", m.URL, m.Line+1, m)
			}
		}
	})
	watching.Go(func() {
		for event, err := range requests {
			if err == nil {
				b.note(event.Request)
			}
		}
	})
	b.do(chromedp.EmulateViewport(1360, 820), chromedp.Navigate(b.origin+"/"+address))
	return b
}

func (b *tab) note(request *network.Request) {
	path, own := strings.CutPrefix(request.URL, b.origin+"/")
	if !own && !strings.HasPrefix(request.URL, "data:") { // the browser draws its own controls from those
		b.t.Errorf("the page asked for %s", request.URL)
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.requests = append(b.requests, request.Method+" /"+path)
}

// sent lists the page's requests that begin so.
func (b *tab) sent(prefix string) (found []string) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, request := range b.requests {
		if strings.HasPrefix(request, prefix) {
			found = append(found, request)
		}
	}
	return found
}

func (b *tab) patiently() context.Context {
	ctx, cancel := context.WithTimeout(b.ctx, client.Patience)
	b.t.Cleanup(cancel)
	return ctx
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	harness.Must(b.t, chromedp.Do(b.patiently(), steps...))
}

// value gives a script's result as text.
func (b *tab) value(script string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.patiently(), chromedp.Evaluate[string]("String("+script+")"))
	harness.Must(b.t, err)
	return text
}

func (b *tab) until(script string) {
	b.t.Helper()
	b.s.Until(script, func() bool { return b.value("Boolean("+script+")") == "true" })
}

// text joins what the matching elements show, with one space for any run of white space.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(b.value(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText).join(" ")`, selector))), " ")
}

func (b *tab) await(selector string, wants ...string) {
	b.t.Helper()
	b.s.Eventually(selector, func() error {
		got := b.text(selector)
		for _, want := range wants {
			if !strings.Contains(got, want) {
				return fmt.Errorf("it lacks %q: %.500s", want, got)
			}
		}
		return nil
	})
}

// keys sends a key's text with its going down, as a keyboard does. chromedp sends
// it apart, and so types it even if the page has taken the key for itself.
func (b *tab) keys(keys string) {
	b.t.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []*input.DispatchKeyEventParams{down, up} {
			_, err := chromedp.Call(b.patiently(), input.DispatchKeyEvent, *event)
			harness.Must(b.t, err)
		}
	}
}

// press works the first enabled button or link with that label, from the keyboard.
func (b *tab) press(within, label string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`[...document.querySelectorAll(%q)].some((e) => e.textContent === %q && (e.focus(), document.activeElement === e))`,
		within+" :is(button, a)", label))
	b.keys(kb.Enter)
}

// confirm answers yes to the open question.
func (b *tab) confirm(question string) {
	b.t.Helper()
	b.await("dialog", question)
	b.keys(kb.Tab + kb.Enter)
	b.until(`!document.querySelector("dialog")`)
}

// fill types over what a field holds.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`[...document.getElementsByName(%q)].some((e) => (e.focus(), e.select(), document.activeElement === e))`, name))
	b.keys(kb.Backspace + text)
}

func (b *tab) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.patiently(), emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	harness.Must(b.t, err)
}

// screenshot checks that the page fits the window's width and, if SCREENSHOTS names a folder, saves it there in both themes.
func (b *tab) screenshot(name string) {
	b.t.Helper()
	if b.value("document.documentElement.scrollWidth > innerWidth") != "false" {
		b.t.Errorf("%s is wider than the window", name)
	}
	folder := os.Getenv("SCREENSHOTS")
	if folder == "" {
		return
	}
	// The rail is as tall as the window, so the window grows to the page.
	size, err := chromedp.Run(b.patiently(), chromedp.Evaluate[[]int64]("[innerWidth, innerHeight, document.documentElement.scrollHeight]"))
	harness.Must(b.t, err)
	b.do(chromedp.EmulateViewport(size[0], size[2]))
	for _, scheme := range []string{"dark", "light"} {
		b.prefer(scheme)
		picture, err := chromedp.Run(b.patiently(), chromedp.FullScreenshot(100))
		harness.Must(b.t, err)
		harness.Must(b.t, os.WriteFile(filepath.Join(folder, name+"-"+scheme+".png"), picture, 0o600))
	}
	b.do(chromedp.EmulateViewport(size[0], size[1]))
}
