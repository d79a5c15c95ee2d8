package idemhttp

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/internal/encoding/canonjson"
)

// Stored records depend on every byte that this file hashes. After a change, a retry that spans the
// deployment would be rejected with 422.
const fingerprintVersion = 1

// These tags state how a query or a body was normalized.
const (
	tagBytes      = 'b'
	tagJSON       = 'j'
	tagForm       = 'f'
	tagMultipart  = 'p'
	tagParsedForm = 'r' // a form that outer middleware has parsed
)

const (
	jsonMediaType = "application/json"
	formMediaType = "application/x-www-form-urlencoded"
	maxPartCount  = 10000 // a multipart body with more parts is compared as bytes
)

// computeFingerprint returns a digest of r, whose body is body. The host is excluded, so that a retry may go
// to another name or port of the same service.
func computeFingerprint(r *http.Request, body []byte) ([sha256.Size]byte, error) {
	data := append(make([]byte, 0, 512), fingerprintVersion)
	data = appendString(data, r.Method)
	data = appendString(data, originalPath(r))
	data = appendString(data, r.URL.EscapedPath())
	data = appendForm(data, r.URL.RawQuery)

	mediaType, parameters, boundary := parseContentType(r.Header.Get("Content-Type"))
	data = appendString(data, mediaType)
	data = appendValues(data, parameters)
	encoding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ", "))
	if encoding == "identity" {
		encoding = ""
	}
	data = appendString(data, encoding)

	// Outer middleware that decoded the body may have left its final newline unread.
	isBlank := len(bytes.TrimSpace(body)) == 0
	isParsedForm := isBlank && (len(r.PostForm) > 0 || r.MultipartForm != nil)
	if isBlank && !isParsedForm {
		if err := checkBodyUnconsumed(r, body); err != nil {
			return [sha256.Size]byte{}, err
		}
	}

	var err error
	switch {
	case isParsedForm:
		data, err = appendParsedForm(data, r)
	case encoding != "":
		data = appendDigest(data, body)
	case isJSONMediaType(mediaType):
		data, err = appendJSON(data, body)
	case mediaType == formMediaType && !isJSONOrXML(body):
		data = appendForm(data, string(body))
	case boundary != "":
		data = appendMultipart(data, body, boundary, mediaType == "multipart/form-data")
	default:
		data = appendDigest(data, body)
	}
	return sha256.Sum256(data), err
}

// originalPath returns the path that the client sent. [http.StripPrefix] can give different routes the same
// r.URL.
func originalPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if !strings.HasPrefix(path, "/") {
		if absoluteURL, err := url.ParseRequestURI(path); err == nil {
			return absoluteURL.EscapedPath()
		}
	}
	return cmp.Or(path, r.URL.EscapedPath())
}

// parseContentType splits contentType into the media type, the parameters that affect the meaning of the
// body, and the multipart boundary.
func parseContentType(contentType string) (mediaType string, parameters url.Values, boundary string) {
	if contentType == jsonMediaType || contentType == "" {
		return contentType, nil, ""
	}
	mediaType, allParameters, err := mime.ParseMediaType(contentType)
	if err != nil {
		return contentType, nil, ""
	}
	defaultsToUTF8 := isJSONMediaType(mediaType) || mediaType == formMediaType
	parameters = url.Values{}
	for name, value := range allParameters {
		switch {
		case name == "boundary" && strings.HasPrefix(mediaType, "multipart/"):
			boundary = value
		case name != "charset":
			parameters.Set(name, value)
		case !defaultsToUTF8 || !strings.EqualFold(value, "utf-8"):
			parameters.Set(name, strings.ToLower(value))
		}
	}
	return mediaType, parameters, boundary
}

func isJSONMediaType(mediaType string) bool {
	return mediaType == jsonMediaType || strings.HasSuffix(mediaType, "+json")
}

// isJSONOrXML reports whether body starts like JSON or XML. curl -d labels such a body as a form, and parsing
// it as one would lose the difference between "+" and " ".
func isJSONOrXML(body []byte) bool {
	body = bytes.TrimLeft(body, " \t\r\n\uFEFF")
	return len(body) > 0 && strings.IndexByte(`{["<`, body[0]) >= 0
}

// appendValues appends values sorted by name. It preserves the order of each name's values.
func appendValues(dst []byte, values map[string][]string) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(values)))
	if len(values) == 0 {
		return dst
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		dst = appendString(dst, name)
		dst = appendStrings(dst, values[name])
	}
	return dst
}

// appendDigest appends content that is compared byte for byte.
func appendDigest(dst, content []byte) []byte {
	digest := sha256.Sum256(content)
	dst = append(dst, tagBytes)
	return append(dst, digest[:]...)
}

// appendJSON appends the canonical form of body, or its digest if it is not valid JSON.
func appendJSON(dst, body []byte) ([]byte, error) {
	tagged := append(slices.Grow(dst, 1+len(body)), tagJSON)
	canonical, err := canonjson.AppendJSON(tagged, body)
	if err != nil && !errors.Is(err, canonjson.ErrTooDeep) {
		return appendDigest(dst, body), nil
	}
	return canonical, err
}

// appendForm appends the fields of a URL-encoded form, or its digest if it is malformed.
func appendForm(dst []byte, form string) []byte {
	values, err := url.ParseQuery(form)
	if err != nil {
		return appendDigest(dst, []byte(form))
	}
	return appendValues(append(dst, tagForm), values)
}

// appendMultipart appends the digest of each part, sorted by field name if isForm. For a malformed body it
// appends the digest of body, and boundary.
func appendMultipart(dst, body []byte, boundary string, isForm bool) []byte {
	parts, ok := hashParts(body, boundary)
	if !ok {
		return appendString(appendDigest(dst, body), boundary)
	}
	if isForm {
		slices.SortStableFunc(parts, func(a, b partDigest) int { return strings.Compare(a.name, b.name) })
	}
	dst = append(dst, tagMultipart)
	for _, part := range parts {
		dst = append(dst, part.digest...)
	}
	return dst
}

type partDigest struct {
	name   string
	digest []byte
}

// hashParts hashes each part of a multipart body. It fails if body is malformed or exceeds maxPartCount.
func hashParts(body []byte, boundary string) (parts []partDigest, ok bool) {
	reader := multipart.NewReader(bytes.NewReader(body), boundary)
	buffer := make([]byte, 4096)
	for len(parts) <= maxPartCount {
		part, err := reader.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped io.EOF means that the body is truncated
			return parts, true
		}
		if err != nil {
			return nil, false
		}
		digest, err := hashPart(part.Header, part, buffer)
		if err != nil {
			return nil, false
		}
		parts = append(parts, partDigest{part.FormName(), digest})
	}
	return nil, false
}

// appendParsedForm appends a body that remains only as the parsed form of r, as after a CSRF check.
func appendParsedForm(dst []byte, r *http.Request) ([]byte, error) {
	dst = appendValues(append(dst, tagParsedForm), r.PostForm)
	if r.MultipartForm == nil {
		return dst, nil
	}
	if len(r.PostForm)+len(r.MultipartForm.File) == 0 {
		return nil, errBodyConsumed // by r.MultipartReader, which retains nothing
	}
	for _, name := range slices.Sorted(maps.Keys(r.MultipartForm.File)) {
		for _, fileHeader := range r.MultipartForm.File[name] {
			file, err := fileHeader.Open()
			if err != nil {
				return nil, err
			}
			digest, hashErr := hashPart(fileHeader.Header, file, nil)
			if err := errors.Join(hashErr, file.Close()); err != nil {
				return nil, err
			}
			dst = append(dst, digest...)
		}
	}
	return dst, nil
}

func hashPart(header map[string][]string, content io.Reader, buffer []byte) ([]byte, error) {
	hash := sha256.New()
	hash.Write(appendValues(nil, header))
	_, err := io.CopyBuffer(hash, content, buffer)
	return hash.Sum(nil), err
}
