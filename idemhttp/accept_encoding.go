package idemhttp

import (
	"net/http"
	"strconv"
	"strings"
)

// acceptsGzip reports whether a request's Accept-Encoding allows gzip. Like compression middleware, it
// returns false if the header is absent.
func acceptsGzip(header http.Header) bool {
	acceptsAny := false
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(header["Accept-Encoding"], ",")), ",") {
		coding, weight, _ := strings.Cut(item, ";")
		quality, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(weight), "q="), 64)
		isAccepted := err != nil || quality > 0
		switch strings.TrimSpace(coding) {
		case "gzip":
			return isAccepted
		case "*":
			acceptsAny = isAccepted
		}
	}
	return acceptsAny
}

// restrictAcceptEncoding returns a request header that offers a compressor inside the middleware only gzip,
// which a replay can decompress. It does not modify header.
func restrictAcceptEncoding(header http.Header) http.Header {
	offered := header["Accept-Encoding"]
	if len(offered) == 0 || len(offered) == 1 && offered[0] == "gzip" {
		return header
	}
	coding := "identity"
	if acceptsGzip(header) {
		coding = "gzip"
	}
	restricted := header.Clone()
	restricted.Set("Accept-Encoding", coding)
	return restricted
}
