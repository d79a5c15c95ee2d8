// Package admin_test tests the admin page in headless Chromium, which must be on PATH. If IDEM_SCREENSHOTS
// names a directory, it saves screenshots there; docs/operating.png is overview-1100.png.
package admin_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemsmtp"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
)

// openAdminPage serves the admin page for db, and returns a browser that displays it.
func openAdminPage(t *testing.T, db *idem.DB) browser {
	mux := http.NewServeMux()
	mux.Handle("/admin/idem", idemadmin.New(db, func(*http.Request) bool { return true }))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	b := newBrowser(t)
	b.runAction(chromedp.Navigate(server.URL + "/admin/idem"))
	return b
}

// createUnfinishedFlow creates the flow orders/7305, whose second step is in doubt.
func createUnfinishedFlow(t *testing.T, db *idem.DB) {
	key := db.Scope("orders", idem.Forever).Key("7305")
	_, err := idem.Flow(t.Context(), key, nil, func(ctx context.Context, steps *idem.Steps) (int, error) {
		_, _ = idem.Do(ctx, steps.Key("stock"), nil, func(context.Context) (int, error) { return 2, nil })
		return idem.Do(ctx, steps.Key("charge"), nil, func(context.Context) (int, error) {
			return 0, errors.New("gateway timed out after 30s")
		}, idem.Note("Charge 49.00 EUR"))
	}, idem.Note("Order of 2 items"))
	assert.ErrorIs(t, err, idem.ErrInDoubt)
}

func TestOperatorResolvesMailInDoubt(t *testing.T) {
	var acceptedCount atomic.Int32
	sender := &idemsmtp.Sender{Addr: startDisconnectingServer(t, &acceptedCount)}
	db := idemtest.New(t)
	welcome := db.Scope("welcome-email", idem.Forever)
	sendWelcome := func(user string) (idemsmtp.Receipt, error) {
		to := user + "@example.com"
		return idem.Do(t.Context(), welcome.Key(user), to, func(ctx context.Context) (idemsmtp.Receipt, error) {
			return sender.Send(ctx, "shop@example.com", []string{to}, []byte("Subject: Welcome\r\n\r\nHello.\r\n"))
		}, idem.Note("Welcome mail to "+to))
	}
	for _, user := range []string{"user-1041", "user-1042"} {
		_, err := sendWelcome(user)
		assert.ErrorIs(t, err, idem.ErrInDoubt)
	}
	recordtest.PutOperations(t, db.Scope("webhooks", idem.Forever))
	createUnfinishedFlow(t, db)

	b := openAdminPage(t, db)
	b.checkLayout("overview")
	b.clickAndLoad(`.tabs a[href$="pending"]`, http.StatusOK, "next run: "+recordtest.OperationNextRun)
	b.checkLayout("pending")
	b.clickAndLoad(".home", http.StatusOK, "Pending (1)")
	b.clickAndLoad(`.rows a[href$="exhausted"]`, http.StatusOK, "Retry or end this operation")
	b.checkLayout("pending-record")
	b.clickAndLoad(".home", http.StatusOK, "Needs attention (5)")
	b.clickAndLoad(`.rows a[href$="7305"]`, http.StatusOK, "Charge 49.00 EUR")
	b.checkLayout("flow")

	// Invalid JSON is rejected, and stays in the form.
	const resultField = "[name=result]"
	b.typeText("header input", "welcome-email/user-1041")
	b.clickAndLoad("header button", http.StatusOK, "Welcome mail to user-1041@example.com")
	b.click("[value=done]")
	b.typeText(resultField, `{"Code": "250", "Reply": "queued as 4F2A"`)
	b.clickAndLoad(".primary", http.StatusBadRequest, "not valid JSON")
	b.checkLayout("record")

	// A result of the wrong type is rejected too, and the key stays in doubt.
	rejectedResult := b.runAction(chromedp.Value(chromedp.CSS(resultField)))
	b.runAction(chromedp.SetValue(chromedp.CSS(resultField), rejectedResult+"}"))
	b.clickAndLoad(".primary", http.StatusBadRequest, "cannot decode")
	_, err := sendWelcome("user-1041")
	assert.ErrorIs(t, err, idem.ErrInDoubt)

	// A stored manual result can be corrected.
	b.runAction(chromedp.SetValue(chromedp.CSS(resultField), `{"Code": 250, "Reply": "queued"}`))
	b.clickAndLoad(".primary", http.StatusOK, "Correct the result")
	b.click("[value=done]")
	b.typeText(resultField, `{"Code": 250, "Reply": "queued as 4F2A"}`)
	b.clickAndLoad(".primary", http.StatusOK, "A retry gets this result")
	receipt, err := sendWelcome("user-1041")
	assert.NoError(t, err)
	assert.Equal(t, receipt, idemsmtp.Receipt{Code: 250, Reply: "queued as 4F2A"})

	// Markup in a key or a note is displayed as text, and several keys are resolved with one form.
	markupKey := welcome.Key(`"><img src=x>` + strings.Repeat("w", 300))
	idemtest.PutInDoubt(t, markupKey, nil, idem.Note("<script>alert(1)</script>\u202egnp.exe"))
	b.clickAndLoad(".home", http.StatusOK, `<script>alert(1)</script>\u202egnp.exe`)
	b.clickAndLoad(`.scopes [href$="welcome-email"]`, http.StatusOK, "Needs attention (2)")
	b.click("[name=all]")
	b.click("[value=failed]")
	b.typeText("[name=code]", "bounced")
	b.checkLayout("select-all")
	b.clickAndLoad(".primary", http.StatusOK, "Resolved 2 keys")
	_, err = sendWelcome("user-1042")
	assert.ErrorIs(t, err, &idem.FinalError{Code: "bounced"})
	assert.Equal(t, acceptedCount.Load(), 2)
}

func TestOperatorRemovesUnreadableRecord(t *testing.T) {
	store := idem.NewMemoryStore()
	db := idem.New(store)
	defer db.Close()
	welcome := db.Scope("welcome-email", idem.Forever)
	for _, user := range []string{"user-1041", "user-1042"} {
		idemtest.PutInDoubt(t, welcome.Key(user), nil, idem.Note("Welcome mail to "+user))
	}
	recordtest.SetNewerVersion(t, store, "welcome-email", "user-1042")

	b := openAdminPage(t, db)
	b.checkLayout("unreadable-overview")
	b.clickAndLoad(`.rows a[href$="user-1042"]`, http.StatusOK, "newer version")
	b.click("[value=not-done]")
	b.checkLayout("unreadable-record")
	b.clickAndLoad(".primary", http.StatusOK, "The record is removed")
	b.clickAndLoad(".home", http.StatusOK, "Needs attention (1)")
}
