package idemsmtp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/textproto"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

// A handler responds at one phase of a session, and reports whether to keep the connection open.
type handler func(client net.Conn) bool

func replyWith(text string) handler {
	return func(client net.Conn) bool {
		_, err := io.WriteString(client, text)
		return err == nil
	}
}

func replyAndDisconnect(text string) handler {
	return func(client net.Conn) bool {
		replyWith(text)(client)
		return false
	}
}

func replyEndlessly(text string) handler {
	return func(client net.Conn) bool {
		for replyWith(text)(client) {
			continue
		}
		return false
	}
}

// handleInTurn uses each of handlers once, and then repeats the last.
func handleInTurn(handlers ...handler) handler {
	return func(client net.Conn) bool {
		next := handlers[0]
		if len(handlers) > 1 {
			handlers = handlers[1:]
		}
		return next(client)
	}
}

func offerExtensions(lines ...string) handler {
	return replyWith("250-hello\r\n250-" + strings.Join(lines, "\r\n250-") + "\r\n250 HELP\r\n")
}

func disconnect(net.Conn) bool { return false }

func sendNothing(net.Conn) bool { return true }

// A fakeServer maps phases to handlers. Unlike a real server, it can violate the protocol.
// A phase is a complete command or its verb, "greeting", "body" (after the reply to DATA) or "dot".
type fakeServer map[string]handler

var defaultHandlers = fakeServer{
	"greeting": replyWith("220 ready\r\n"),
	"EHLO":     replyWith("250-hello\r\n250 8BITMIME\r\n"),
	"HELO":     replyWith("250 hello\r\n"),
	"RSET":     replyWith("250 ok\r\n"),
	"MAIL":     replyWith("250 ok\r\n"),
	"RCPT":     replyWith("250 ok\r\n"),
	"DATA":     replyWith("354 continue\r\n"),
	"body":     sendNothing,
	"dot":      replyWith("250 queued as 7\r\n"),
	"QUIT":     replyAndDisconnect("221 bye\r\n"),
}

// A transcript is what a server received.
type transcript struct {
	commands     []string
	messageCount int // the number of final dots
}

func (t transcript) countCommands(verb string) int {
	count := 0
	for _, command := range t.commands {
		if strings.HasPrefix(command, verb) {
			count++
		}
	}
	return count
}

func (s fakeServer) handlePhase(client net.Conn, phase string) bool {
	verb, _, _ := strings.Cut(phase, " ")
	for _, handle := range []handler{s[phase], s[verb], defaultHandlers[verb]} {
		if handle != nil {
			return handle(client)
		}
	}
	return replyWith("500 unknown command\r\n")(client)
}

// A replyRecorder tracks whether the last reply has accepted DATA.
type replyRecorder struct {
	net.Conn
	isAfter354 bool
}

func (r *replyRecorder) Write(data []byte) (int, error) {
	r.isAfter354 = strings.HasPrefix(string(data), "354")
	return r.Conn.Write(data)
}

func (s fakeServer) serveConn(client net.Conn, received *transcript) {
	defer client.Close()
	recorder := &replyRecorder{Conn: client}
	client = recorder
	if !s.handlePhase(client, "greeting") {
		return
	}
	reader := bufio.NewReader(client)
	for {
		line, err := reader.ReadString('\n')
		if err != nil {
			return
		}
		command := strings.TrimSuffix(line, "\r\n")
		received.commands = append(received.commands, command)
		if !s.handlePhase(client, command) {
			return
		}
		if command != "DATA" || !recorder.isAfter354 {
			continue
		}
		if !s.handlePhase(client, "body") || !readToFinalDot(reader) {
			return
		}
		received.messageCount++
		if !s.handlePhase(client, "dot") {
			return
		}
	}
}

// readToFinalDot reports whether the final dot arrived before the connection ended.
func readToFinalDot(reader *bufio.Reader) bool {
	for {
		line, err := reader.ReadString('\n')
		if err != nil {
			return false
		}
		if line == ".\r\n" {
			return true
		}
	}
}

// listenOnLoopback serves the first connection with s, and later ones with defaultHandlers.
// stop waits until all connections have ended.
func (s fakeServer) listenOnLoopback() (addr string, stop func() transcript) {
	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	var received transcript
	var running sync.WaitGroup
	running.Go(func() {
		for server := s; ; server = defaultHandlers {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server.serveConn(client, &received)
		}
	})
	sender := &Sender{Addr: listener.Addr().String()}
	return sender.Addr, func() transcript {
		sender.CloseIdleConnections()
		listener.Close()
		running.Wait()
		return received
	}
}

// startFakeServer starts server for the duration of t, and returns a Sender for it.
func startFakeServer(t *testing.T, server fakeServer) (sender *Sender, stop func() transcript) {
	addr, stop := server.listenOnLoopback()
	t.Cleanup(func() { stop() })
	sender = &Sender{Addr: addr}
	t.Cleanup(sender.CloseIdleConnections) // the test may change the fields that select the pool
	return sender, stop
}

// StartServer starts a server for the examples.
func StartServer() (addr string, stop func()) {
	addr, stopServer := defaultHandlers.listenOnLoopback()
	return addr, func() { stopServer() }
}

// A pipeConn is an in-memory connection. It has no buffer, so a test knows what has been written.
type pipeConn struct {
	net.Conn
	peerIP      string // reported by RemoteAddr
	ignoreClose bool   // simulates a socket that cancellation has not closed yet
}

var loopbackPipe = pipeConn{peerIP: "::1"}

func (p pipeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(p.peerIP)} }

func (p pipeConn) Close() error {
	if p.ignoreClose {
		return nil
	}
	return p.Conn.Close()
}

// sendMessage connects p to server, and sends msg through it.
func (p pipeConn) sendMessage(ctx context.Context, sender *Sender, server fakeServer, msg []byte) (transcript, error) {
	clientEnd, serverEnd := net.Pipe()
	p.Conn = clientEnd
	var received transcript
	var running sync.WaitGroup
	running.Go(func() { server.serveConn(serverEnd, &received) })
	c, err := sender.openSession(ctx, p, assert.Must(sender.loadSessionSettings(ctx)))
	if err == nil {
		m := assert.Must(newMessage(testFrom, testRecipients, msg))
		_, err = sender.sendMessage(ctx, &transaction{conn: c, message: m})
	} else {
		err = sender.newNotDoneError(ctx, err)
	}
	clientEnd.Close()
	running.Wait()
	return received, err
}

// extractReplyCode returns the code of the 4xx or 5xx reply that err wraps, or 0.
func extractReplyCode(err error) int {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return reply.Code
	}
	return 0
}
