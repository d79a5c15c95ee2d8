package idemhttp

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
)

const maxWritableStatus = 999 // the largest code that net/http's WriteHeader accepts

// A response is a handler's response. It holds the handler's changes to the header instead of the whole
// header, because outer middleware sets its own fields, such as CORS or a request ID, for each retry.
//
// Its methods ignore write errors: the client has disconnected, and its retry is served from the store.
type response struct {
	status     int
	changes    []headerChange
	body       []byte
	tooLarge   bool  // the body exceeded the limit, so only the status is stored
	parseError error // why a manually entered result is not a valid response, or nil
}

// A headerChange is one change to the response header.
type headerChange struct {
	op     headerOp
	name   string // the key in the http.Header, which need not be canonical
	values []string
}

type headerOp byte

// These values are stored.
const (
	opSet     headerOp = 's'
	opAdd     headerOp = 'a' // append to the values that outer middleware set
	opDelete  headerOp = 'd'
	opTrailer headerOp = 't' // set after the body
)

func (c headerChange) isCookie() bool {
	name := strings.TrimSpace(strings.TrimPrefix(c.name, http.TrailerPrefix))
	return strings.EqualFold(name, "Set-Cookie") || strings.EqualFold(name, "Set-Cookie2")
}

func (c headerChange) isGzipEncoding() bool {
	return strings.EqualFold(c.name, "Content-Encoding") && len(c.values) == 1 && strings.EqualFold(c.values[0], "gzip")
}

func (resp *response) send(w http.ResponseWriter) {
	resp.sendHeader(w)
	resp.sendBody(w)
}

// replay sends a stored response to the retry r. It decompresses a gzip body if r does not accept gzip.
func (resp *response) replay(w http.ResponseWriter, r *http.Request) {
	w.Header()["Idempotent-Replayed"] = []string{"true"}
	if !slices.ContainsFunc(resp.changes, headerChange.isGzipEncoding) || acceptsGzip(r.Header) {
		resp.send(w)
		return
	}
	decompressed, err := gzip.NewReader(bytes.NewReader(resp.body))
	if err != nil {
		resp.send(w)
		return
	}
	resp.body = nil
	resp.changes = slices.DeleteFunc(resp.changes, func(change headerChange) bool {
		return change.isGzipEncoding() || strings.EqualFold(change.name, "Content-Length")
	})
	resp.sendHeader(w)
	_, _ = io.Copy(w, decompressed)
	resp.sendTrailers(w)
}

func (resp *response) sendHeader(w http.ResponseWriter) {
	resp.applyHeader(w.Header())
	w.WriteHeader(resp.status)
}

// applyHeader applies the handler's changes to header.
func (resp *response) applyHeader(header http.Header) {
	for _, change := range resp.changes {
		switch change.op {
		case opSet:
			header[change.name] = change.values
		case opAdd:
			header[change.name] = slices.Concat(header[change.name], change.values)
		case opDelete:
			delete(header, change.name)
		}
	}
	// An outer compressor detects the content type in Write, which is too late after WriteHeader.
	if _, hasType := header["Content-Type"]; hasType || len(resp.body) == 0 {
		return
	}
	if !resp.setsHeader("Content-Encoding") && !resp.setsHeader("Content-Type") {
		header.Set("Content-Type", http.DetectContentType(resp.body))
	}
}

func (resp *response) setsHeader(name string) bool {
	return slices.ContainsFunc(resp.changes, func(change headerChange) bool {
		return change.op == opSet && strings.EqualFold(change.name, name)
	})
}

// sendBody sends the body and then the trailers.
func (resp *response) sendBody(w http.ResponseWriter) {
	if len(resp.body) > 0 {
		_, _ = w.Write(resp.body)
	}
	resp.sendTrailers(w)
}

func (resp *response) sendTrailers(w http.ResponseWriter) {
	for _, change := range resp.changes {
		if change.op == opTrailer {
			// Without a flush, a short HTTP/1.1 response gets a Content-Length and loses its trailers.
			_ = http.NewResponseController(w).Flush()
			w.Header()[change.name] = change.values
		}
	}
}
