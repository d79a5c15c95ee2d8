package sql_test

import (
	"bytes"
	"encoding/hex"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

// A fault is what a proxy does to a request.
type fault int

const (
	noFault        fault = iota
	dropRequest          // close the connection without forwarding the request
	dropReply            // forward the request, and close the connection once the server has executed it
	stopForwarding       // forward nothing more, and close nothing
	delayRequest         // forward the request only after resumeRequests, even if the client has disconnected
)

// Markers identify a kind of request.
const (
	claimMarker  = " pid "      // a claim names its owner
	batchMarker  = "{{0,"       // any write other than a single claim or completion
	commitMarker = "commit\x00" // the end of a transaction
)

// Parts of the server's replies.
const (
	lockTimeoutField     = "C55P03\x00"
	readyForQueryMessage = "Z\x00\x00\x00\x05"
)

// A proxy forwards the connections of a pool to the tests' PostgreSQL server, and injects faults.
type proxy struct {
	rule    atomic.Pointer[func(request []byte) fault]
	resumed chan struct{}

	// resumeRequests forwards the delayed requests.
	resumeRequests func()

	connectionCount  atomic.Int64
	requestCount     atomic.Int64
	delayedCount     atomic.Int64 // delayed requests to which the server has not finished replying
	lockTimeoutCount atomic.Int64
	maxReplyBytes    atomic.Int64
}

// startProxy starts a proxy for d, and returns the database with the proxy's address.
func (d database) startProxy(t *testing.T) (database, *proxy) {
	address := assert.Must(url.Parse(d.Address))
	target := address.Host
	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{resumed: make(chan struct{})}
	p.resumeRequests = sync.OnceFunc(func() { close(p.resumed) })
	var wg sync.WaitGroup
	wg.Go(func() {
		var conns []net.Conn
		for {
			clientConn, err := listener.Accept()
			if err != nil {
				break
			}
			p.connectionCount.Add(1)
			serverConn, err := net.Dial("tcp", target)
			if err != nil {
				clientConn.Close()
				continue
			}
			conns = append(conns, clientConn, serverConn)
			wg.Go(func() { p.serveConnection(clientConn, serverConn) })
		}
		for _, conn := range conns {
			conn.Close()
		}
	})
	t.Cleanup(func() {
		p.resumeRequests()
		listener.Close()
		wg.Wait()
	})
	address.Host = listener.Addr().String()
	return database{d.Driver, address.String()}, p
}

func (p *proxy) serveConnection(clientConn, serverConn net.Conn) {
	var dropsReply atomic.Bool
	var replyBytes atomic.Int64 // since the last request
	repliesDone := make(chan struct{})
	go func() {
		defer close(repliesDone)
		defer clientConn.Close()
		defer serverConn.Close()
		relayData(serverConn, clientConn, func(reply []byte) (forward, keepOpen bool) {
			if total := replyBytes.Add(int64(len(reply))); total > p.maxReplyBytes.Load() {
				p.maxReplyBytes.Store(total)
			}
			p.lockTimeoutCount.Add(int64(bytes.Count(reply, []byte(lockTimeoutField))))
			if dropsReply.Load() {
				return false, !bytes.Contains(reply, []byte(readyForQueryMessage))
			}
			return true, true
		})
	}()
	defer serverConn.Close()
	isStopped := false
	relayData(clientConn, serverConn, func(request []byte) (forward, keepOpen bool) {
		p.requestCount.Add(1)
		replyBytes.Store(0)
		selected := noFault
		if rule := p.rule.Load(); rule != nil {
			selected = (*rule)(request)
		}
		dropsReply.Store(selected == dropReply || selected == delayRequest)
		if selected == delayRequest {
			p.delayedCount.Add(1)
			defer p.delayedCount.Add(-1)
			<-p.resumed
			_, _ = serverConn.Write(request) // a failure ends the replies too
			<-repliesDone
			return false, false
		}
		isStopped = isStopped || selected == stopForwarding
		return !isStopped && selected != dropRequest, selected != dropRequest
	})
}

func relayData(from, to net.Conn, filter func([]byte) (forward, keepOpen bool)) {
	buffer := make([]byte, 64<<10)
	for {
		byteCount, err := from.Read(buffer)
		if err != nil {
			return
		}
		forward, keepOpen := filter(buffer[:byteCount])
		if forward {
			_, _ = to.Write(buffer[:byteCount]) // the other direction detects a closed connection
		}
		if !keepOpen {
			return
		}
	}
}

func (p *proxy) injectAlways(f fault) { p.rule.Store(new(func([]byte) fault { return f })) }

// injectOnce applies f to the next request that contains marker.
func (p *proxy) injectOnce(f fault, marker string) (wasInjected func() bool) {
	done := new(atomic.Bool)
	p.rule.Store(new(func(request []byte) fault {
		if containsMarker(request, marker) && done.CompareAndSwap(false, true) {
			return f
		}
		return noFault
	}))
	return done.Load
}

// containsMarker reports whether request contains marker, in any letter case or in hexadecimal.
func containsMarker(request []byte, marker string) bool {
	return bytes.Contains(bytes.ToLower(request), []byte(marker)) ||
		bytes.Contains(request, hex.AppendEncode(nil, []byte(marker)))
}
