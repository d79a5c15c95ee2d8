package idemsmtp

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestCopiesOfSenderReuseOneConnectionAfterRejection(t *testing.T) {
	sender, stop := startFakeServer(t, fakeServer{
		"RCPT": handleInTurn(replyWith("550 unknown user\r\n"), defaultHandlers["RCPT"]),
	})
	assert.ErrorIs(t, sendSmallMessage(t.Context(), sender), ErrUndeliverable)
	for range 3 {
		assert.NoError(t, sendSmallMessage(t.Context(), new(*sender)))
	}
	received := stop()
	assert.Equal(t, received.countCommands("EHLO"), 1)
	assert.Equal(t, received.countCommands("RSET"), 1)
	assert.Equal(t, received.countCommands("QUIT"), 1)
}

func TestSendDoesNotReuseConnectionWithOtherPassword(t *testing.T) {
	sender, _ := startFakeServer(t, fakeServer{"EHLO": offerExtensions("AUTH PLAIN"), "AUTH": replyWith("235 ok\r\n")})
	sender.Username = "shop"
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
	sender.Password = "other"
	assert.ErrorContains(t, sendSmallMessage(t.Context(), sender), "AUTH") // later connections do not offer it
}

func TestSendRedialsConnectionThatFailedWhileIdle(t *testing.T) {
	for name, server := range map[string]fakeServer{
		"closed":            {"dot": replyAndDisconnect("250 ok\r\n")},
		"unsolicited reply": {"dot": replyWith("250 ok\r\n250 ok\r\n")},
		"unresponsive":      {"MAIL": handleInTurn(defaultHandlers["MAIL"], sendNothing)},
	} {
		t.Run(name, func(t *testing.T) {
			sender, stop := startFakeServer(t, server)
			sender.Timeout = time.Second
			for range 2 {
				assert.NoError(t, sendSmallMessage(t.Context(), sender))
			}
			assert.Equal(t, stop().messageCount, 2)
		})
	}
}

func TestIdleTimeoutClosesConnectionAndDeletesPool(t *testing.T) {
	quit := make(chan struct{})
	sender, _ := startFakeServer(t, fakeServer{"QUIT": func(net.Conn) bool {
		close(quit)
		return false
	}})
	sender.IdleTimeout = time.Millisecond
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
	<-quit
	poolsMu.Lock()
	defer poolsMu.Unlock()
	assert.Equal(t, pools[sender.buildPoolKey()], nil)
}

func TestSendWaitsAtMaxConnectionsUntilContextEnds(t *testing.T) {
	sender, stop := startFakeServer(t, fakeServer{})
	sender.MaxConnections = 1
	occupied := acquirePool(t.Context(), sender.buildPoolKey())
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := sendSmallMessage(ctx, sender)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, err, idem.ErrNotDone)

	occupied.release()
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
	sender.CloseIdleConnections()
	assert.Equal(t, stop().messageCount, 1)
}
