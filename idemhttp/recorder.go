package idemhttp

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const sniffLength = 512 // the number of bytes that http.DetectContentType reads

// A recorder buffers a handler's response until it has been stored. It has no Unwrap method, because
// [http.ResponseController] would use it to flush and hijack past the buffer.
//
// The handler modifies the header of the outer writer, so that it sees what outer middleware has set.
type recorder struct {
	writer        http.ResponseWriter
	maxBodyBytes  int64
	outerHeader   http.Header // the header of writer before the handler ran
	contentLength int64       // the declared Content-Length, or -1
	response      response
	wroteNothing  bool // the handler returned without calling WriteHeader, Write or Flush

	// passThrough is set once calls go directly to writer: when the body exceeds maxBodyBytes, or when the
	// handler has returned, since a framework may keep the recorder and write an error to it later.
	passThrough bool
}

// start begins to buffer a response for w.
func (rec *recorder) start(w http.ResponseWriter, maxBodyBytes int64) {
	*rec = recorder{writer: w, maxBodyBytes: maxBodyBytes, contentLength: -1}
	if header := w.Header(); len(header) > 0 {
		rec.outerHeader = maps.Clone(header)
	}
}

// stop ends buffering, and restores the header that the outer writer had at start.
func (rec *recorder) stop() {
	if rec.passThrough {
		return
	}
	rec.passThrough = true
	clear(rec.Header())
	maps.Copy(rec.Header(), rec.outerHeader)
}

func (rec *recorder) Header() http.Header { return rec.writer.Header() }

func (rec *recorder) WriteHeader(status int) {
	switch {
	case rec.passThrough:
		rec.writer.WriteHeader(status)
	case rec.response.status != 0: // as in net/http, the first final status applies
	case status < 100 || status > maxWritableStatus:
		panic(fmt.Sprintf("idemhttp: WriteHeader code is %d; expected 100 to %d", status, maxWritableStatus))
	case status >= minFinalStatus: // a 1xx is dropped, because many outer writers treat it as final
		rec.response.status = status
		rec.recordHeader()
	}
}

// recordHeader records how the header differs from the one that outer middleware set.
func (rec *recorder) recordHeader() {
	header := rec.Header()
	changes := make([]headerChange, 0, len(header))
	for name, values := range header {
		outerValues, existed := rec.outerHeader[name]
		outerCount := len(outerValues)
		isUnchanged := existed && len(values) == outerCount && (outerCount == 0 || &values[0] == &outerValues[0])
		switch {
		case isUnchanged, strings.HasPrefix(name, http.TrailerPrefix):
		case outerCount > 0 && len(values) > outerCount && slices.Equal(values[:outerCount], outerValues):
			changes = append(changes, headerChange{opAdd, name, values[outerCount:]})
		default:
			changes = append(changes, headerChange{opSet, name, values})
		}
	}
	for name := range rec.outerHeader {
		if _, exists := header[name]; !exists {
			changes = append(changes, headerChange{op: opDelete, name: name})
		}
	}
	rec.response.changes = changes
	if declared := header["Content-Length"]; len(declared) > 0 {
		if length, err := strconv.ParseInt(declared[0], 10, 64); err == nil {
			rec.contentLength = length
		}
	}
}

// finishResponse records the implicit status and the trailers of a handler that has returned.
func (rec *recorder) finishResponse() {
	if rec.passThrough {
		return
	}
	rec.wroteNothing = rec.response.status == 0
	rec.WriteHeader(http.StatusOK)
	header := rec.Header()
	for name, values := range header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			rec.response.changes = append(rec.response.changes, headerChange{opTrailer, name, values})
		}
	}
	for _, line := range header["Trailer"] {
		for item := range strings.SplitSeq(line, ",") {
			name := http.CanonicalHeaderKey(strings.TrimSpace(item))
			if values := header[name]; values != nil {
				rec.response.changes = append(rec.response.changes, headerChange{opTrailer, name, values})
			}
		}
	}
}

func (rec *recorder) Write(data []byte) (int, error) {
	if rec.passThrough {
		return rec.writer.Write(data)
	}
	rec.WriteHeader(http.StatusOK)
	resp := &rec.response
	size := int64(len(resp.body)) + int64(len(data))
	switch {
	case len(data) == 0:
		return 0, nil
	case resp.status == http.StatusNoContent || resp.status == http.StatusNotModified:
		return 0, http.ErrBodyNotAllowed
	case rec.contentLength >= 0 && size > rec.contentLength:
		return 0, http.ErrContentLength
	case size > rec.maxBodyBytes:
		return rec.writeOversized(data)
	case size > int64(cap(resp.body)):
		// Double the capacity: with the growth of append, a large body would be copied five times.
		resp.body = slices.Grow(resp.body, max(len(data), len(resp.body)))
	}
	resp.body = append(resp.body, data...)
	return len(data), nil
}

// writeOversized stops buffering, sends the buffered response followed by data, and records only the status.
func (rec *recorder) writeOversized(data []byte) (int, error) {
	buffered := rec.response
	header := rec.Header()
	currentHeader := maps.Clone(header) // may already hold trailers
	rec.stop()
	rec.response = response{status: buffered.status, tooLarge: true}

	prefixLength := min(len(data), sniffLength)
	buffered.body = append(buffered.body, data[:prefixLength]...)
	buffered.sendHeader(rec.writer)
	for name, values := range currentHeader {
		if _, sent := header[name]; !sent && name != "Content-Length" {
			header[name] = values
		}
	}
	if _, err := rec.writer.Write(buffered.body); err != nil {
		return 0, err
	}
	written, err := rec.writer.Write(data[prefixLength:])
	return prefixLength + written, err
}

// Flush implements [http.Flusher]. While the response is buffered, it only commits the header.
func (rec *recorder) Flush() { _ = rec.FlushError() }

func (rec *recorder) FlushError() error {
	if rec.passThrough {
		return http.NewResponseController(rec.writer).Flush()
	}
	rec.WriteHeader(http.StatusOK)
	return nil
}

func (rec *recorder) SetReadDeadline(deadline time.Time) error {
	return http.NewResponseController(rec.writer).SetReadDeadline(deadline)
}

func (rec *recorder) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(rec.writer).SetWriteDeadline(deadline)
}

// EnableFullDuplex does nothing, because the request body is already in memory.
func (rec *recorder) EnableFullDuplex() error { return nil }
