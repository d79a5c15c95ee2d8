package idemsmtp

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestSendTimesOutOnStalledReply(t *testing.T) {
	replyOneLinePerSecond := func(client net.Conn) bool {
		for replyWith("250-more\r\n")(client) {
			time.Sleep(time.Second)
		}
		return false
	}
	for _, test := range []struct {
		phase                     string
		handler                   handler
		timeout, expectedDuration time.Duration
	}{
		{"greeting", sendNothing, 0, time.Minute},
		{"RCPT", replyOneLinePerSecond, 0, time.Minute},
		{"dot", sendNothing, 0, 10 * time.Minute},
		{"dot", sendNothing, 5 * time.Second, 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			server := fakeServer{test.phase: test.handler}
			_, err := loopbackPipe.sendMessage(t.Context(), &Sender{Timeout: test.timeout}, server, smallMessage)
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.Equal(t, time.Since(start).Round(5*time.Second), test.expectedDuration)
			assert.Equal(t, errors.Is(err, idem.ErrNotDone), test.phase != "dot")
		})
	}
}

func TestSendDoesNotTimeOutWhileServerReadsSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		readSlowly := func(client net.Conn) bool {
			for range 10 {
				time.Sleep(40 * time.Second)
				if _, err := io.CopyN(io.Discard, client, 100_000); err != nil {
					return false
				}
			}
			return true
		}
		server := fakeServer{"body": readSlowly}
		_, err := loopbackPipe.sendMessage(t.Context(), &Sender{}, server, largeMessage[:2_000_000])
		assert.NoError(t, err)
	})
}

func TestReceiptWithControlCharactersAndInvalidUTF8IsStored(t *testing.T) {
	sender, _ := startFakeServer(t, fakeServer{"dot": replyWith("250-caf\xe9\x1b[0m\r\n250 id 7\r\n")})
	send := newIdempotentSend(t, sender, smallMessage)
	for range 2 {
		receipt, err := send(t.Context())
		assert.NoError(t, err)
		assert.Equal(t, receipt, Receipt{Code: 250, Reply: "caf\ufffd [0m\nid 7"})
	}
}
