package admin_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/idem/idem/internal/testsupport/assert"
)

// A browser is one tab of headless Chromium. Its methods stop the test if an action fails.
type browser struct {
	*testing.T
	ctx context.Context
}

// findChromium returns the path of the browser, and skips the test if there is none.
func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skip("this test needs chromium on PATH")
	return ""
}

func newBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium requires this when it runs as root
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) runAction[T any](action chromedp.Action[T]) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, action)
	assert.NoError(b, err)
	return value
}

func (b browser) click(selector string) { b.runAction(chromedp.Click(chromedp.CSS(selector))) }

func (b browser) typeText(selector, text string) {
	b.runAction(chromedp.SendKeys(chromedp.CSS(selector), text))
}

// clickAndLoad clicks an element that navigates, and checks the status and the text of the new page.
func (b browser) clickAndLoad(selector string, expectedStatus int64, expectedText string) {
	b.Helper()
	response, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS(selector)))
	assert.NoError(b, err)
	text := b.runAction(chromedp.Text(chromedp.CSS("main")))
	if response.Status != expectedStatus || !strings.Contains(text, expectedText) {
		b.Fatalf("after a click on %s: expected status %d and %q, got %d and:\n%s",
			selector, expectedStatus, expectedText, response.Status, text)
	}
}

// checkLayout checks, at two viewport widths, that the stylesheet is applied and that the page does not
// scroll horizontally. It saves screenshots if IDEM_SCREENSHOTS is set.
func (b browser) checkLayout(pageName string) {
	b.Helper()
	const isLayoutValid = `getComputedStyle(document.body).margin == "0px" &&
		document.documentElement.scrollWidth <= innerWidth`
	for _, width := range []int64{360, 1100} {
		b.runAction(chromedp.EmulateViewport(width, 600))
		if !b.runAction(chromedp.Evaluate[bool](isLayoutValid)) {
			b.Errorf("at a width of %d pixels, page %q is unstyled or too wide", width, pageName)
		}
		if directory := os.Getenv("IDEM_SCREENSHOTS"); directory != "" {
			path := filepath.Join(directory, fmt.Sprintf("%s-%d.png", pageName, width))
			assert.NoError(b, os.WriteFile(path, b.runAction(chromedp.FullScreenshot(100)), 0o644))
		}
	}
}
