package idemsmtp

import (
	"crypto/tls"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestSendToRemoteServerRequiresVerifiedTLS(t *testing.T) {
	offerTLS := replyWith("250-hello\r\n250-STARTTLS\r\n250 AUTH PLAIN\r\n")
	remotePipe := pipeConn{peerIP: "192.0.2.1"}
	for expectedCause, test := range map[string]struct {
		config *tls.Config
		server fakeServer
	}{
		"does not offer STARTTLS": {nil, fakeServer{"EHLO": replyWith("250-hello\r\n250 AUTH PLAIN\r\n")}},
		"454":                     {nil, fakeServer{"EHLO": offerTLS, "STARTTLS": replyWith("454 unavailable\r\n")}},
		"TLS is required":         {nil, fakeServer{"EHLO": replyWith("502 unknown command\r\n")}},
		"InsecureSkipVerify":      {&tls.Config{InsecureSkipVerify: true}, fakeServer{"EHLO": offerTLS}},
	} {
		sender := &Sender{Addr: "localhost:25", Username: "shop", Password: "secret", TLS: test.config}
		received, err := remotePipe.sendMessage(t.Context(), sender, test.server, smallMessage)
		assert.ErrorIs(t, err, idem.ErrNotDone)
		assert.ErrorContains(t, err, expectedCause)
		commands := strings.Join(received.commands, "\n")
		if strings.Contains(commands, "AUTH") || strings.Contains(commands, "MAIL") {
			t.Errorf("%s: sent in plaintext: %q", expectedCause, commands)
		}
	}
}

func TestSelectTLSUsesImplicitTLSOnPort465(t *testing.T) {
	sender := &Sender{Addr: "localhost:465"}
	config, implicit, err := sender.selectTLS(&net.TCPAddr{IP: net.IPv6loopback})
	assert.NoError(t, err)
	assert.Equal(t, implicit, true)
	assert.Equal(t, config.ServerName, "localhost")
}

func TestHelloDefaultsToHostName(t *testing.T) {
	sender, stop := startFakeServer(t, fakeServer{})
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
	expected := assert.Must(os.Hostname())
	if strings.HasPrefix(expected, "localhost") {
		expected = "[127.0.0.1]"
	}
	assert.Equal(t, stop().commands[0], "EHLO "+expected)
}
