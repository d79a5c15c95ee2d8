package main

import (
	"compress/gzip"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/examples/internal/smtpd"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A provider injects the limits and faults of a hosted mail service.
type provider struct {
	killPoints  map[int]bool  // the values of storedCount at which the mailer is killed
	killRequest chan struct{} // unbuffered

	mu                                                  sync.Mutex
	connectionCount, loginCount, rcptCount, storedCount int
}

func (p *provider) selectFault(phase smtpd.Phase, _ string) error {
	const maxConnections, maxLogins = 3, 100
	if phase == smtpd.Hello {
		time.Sleep(50 * time.Millisecond) // the delay before a session starts
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch phase {
	case smtpd.Hello:
		if p.connectionCount == maxConnections {
			return smtpd.NewRejection(421)
		}
		p.connectionCount++
	case smtpd.Logout:
		p.connectionCount--
	case smtpd.Auth:
		p.loginCount++
		if p.loginCount > maxLogins {
			return smtpd.NewRejection(454)
		}
	case smtpd.Rcpt:
		p.rcptCount++
		if p.rcptCount%23 == 0 {
			return smtpd.NewRejection(451)
		}
		if p.rcptCount%101 == 0 {
			return smtpd.ErrDisconnect
		}
	case smtpd.Stored:
		p.storedCount++
		if p.killPoints[p.storedCount] {
			p.killRequest <- struct{}{}
		}
		if p.storedCount%149 == 0 {
			return smtpd.ErrDisconnect
		}
	default:
	}
	return nil
}

func TestMailerSendsNoDuplicateThroughLimitsFaultsAndKills(t *testing.T) {
	addressCount := 350
	if os.Getenv("IDEM_FULL") != "" {
		addressCount = 2000
	}
	p := &provider{
		killPoints:  map[int]bool{addressCount / 3: true, addressCount * 2 / 3: true},
		killRequest: make(chan struct{}),
	}
	f := newFixture(t, addressCount, p.selectFault)
	f.password = "secret"
	args := f.buildSendArgs("-user", "shop")
	for range p.killPoints {
		cmd, _ := f.startMailer(args)
		<-p.killRequest
		assert.NoError(t, cmd.Process.Kill())
		if cmd.Wait() == nil {
			t.Fatal("the mailer exited before it was killed")
		}
	}
	output := f.runMailer(args, exitInDoubt, " 0 not sent")
	for _, address := range f.addresses {
		count := len(f.server.Inbox(address))
		if count > 1 || count == 0 && !strings.Contains(output, "in doubt: "+address) {
			t.Errorf("%s has %d messages, expected 1, or 0 and a report that it is in doubt", address, count)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t.Logf("%d logins, %d in doubt", p.loginCount, strings.Count(output, "in doubt: "))
}

// The version 1 mailer wrote testdata/v1/news.db.gz. It sent to sent@ and to zoe@bücher.example, was rejected for
// rejected@, and left doubt@ in doubt.
func TestMailerContinuesMailingOfVersion1(t *testing.T) {
	f := newFixture(t, 0, noFault)
	compressed := assert.Must(os.Open("testdata/v1/news.db.gz"))
	defer compressed.Close()
	f.writeFile("news.db", string(assert.Must(io.ReadAll(assert.Must(gzip.NewReader(compressed))))))
	f.writeFile("list.txt", "sent@example.com\nzoe@xn--bcher-kva.example\nrejected@example.com\n"+
		"doubt@example.com\nnew@example.com\n")
	f.runMailer(f.buildSendArgs(), exitInvalidInput, "another message")

	f.writeFile("news.txt", string(assert.Must(os.ReadFile("testdata/v1/news.txt"))))
	f.runMailer(f.buildSendArgs(), exitInDoubt, "2 sent now, 2 sent earlier, 1 in doubt", "in doubt: doubt@")
	f.addresses = []string{"sent@example.com", "zoe@xn--bcher-kva.example", "doubt@example.com"}
	f.assertMessagesPerAddress(0)

	f.runMailer([]string{"-db", "news.db", "-lost", "doubt@example.com"}, exitOK)
	f.runMailer(f.buildSendArgs(), exitOK, "1 sent now, 4 sent earlier")
	f.addresses = []string{"rejected@example.com", "doubt@example.com", "new@example.com"}
	f.assertMessagesPerAddress(1)
}
