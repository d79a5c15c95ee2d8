package idemhttp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
)

var (
	headerNamePattern  = regexp.MustCompile("^[0-9A-Za-z!#$%&'*+.^_`|~-]+$")
	headerValuePattern = regexp.MustCompile(`^[\t[:^cntrl:]]*$`)

	// framingHeaders are ignored in a manual response: values copied from a log need not match its body.
	framingHeaders = []string{"Content-Length", "Content-Encoding", "Transfer-Encoding"}
)

// UnmarshalJSON parses the response with which an operator resolves a key in doubt:
//
//	{"status": 201, "header": {"Location": "/orders/7"}, "body": {"id": 7}}
//
// A header value is a string or a list of strings. A body that is a string is sent as that text, and any
// other body as JSON.
//
// An error is stored in resp.parseError, because idem does not return the text of this method's error.
func (resp *response) UnmarshalJSON(data []byte) error {
	resp.parseError = resp.parseManual(data)
	return nil
}

func (resp *response) parseManual(data []byte) error {
	var manual struct {
		Status int
		Header map[string]json.RawMessage
		Body   json.RawMessage
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&manual); err != nil {
		return fmt.Errorf(`expected an object with only the members "status", "header" and "body": %w`, err)
	}
	if manual.Status < minFinalStatus || manual.Status > maxFinalStatus {
		return fmt.Errorf(`"status" is %d; expected %d to %d`, manual.Status, minFinalStatus, maxFinalStatus)
	}
	resp.status = manual.Status

	var text string
	if len(manual.Body) == 0 || json.Unmarshal(manual.Body, &text) == nil {
		resp.body = []byte(text)
	} else {
		resp.body = manual.Body
		resp.changes = []headerChange{{opSet, "Content-Type", []string{jsonMediaType}}}
	}

	for name, rawValue := range manual.Header {
		values, ok := parseHeaderValues(rawValue)
		if !ok || !headerNamePattern.MatchString(name) {
			return fmt.Errorf("header %q is invalid; expected a valid name, and a single-line string "+
				"or a list of them", name)
		}
		change := headerChange{opSet, http.CanonicalHeaderKey(name), values}
		if !change.isCookie() && !slices.Contains(framingHeaders, change.name) {
			resp.changes = append(resp.changes, change)
		}
	}
	return nil
}

// parseHeaderValues parses a JSON string or list of strings. It fails unless each is a valid header value.
func parseHeaderValues(data json.RawMessage) (values []string, ok bool) {
	values = make([]string, 1)
	if json.Unmarshal(data, &values[0]) != nil && json.Unmarshal(data, &values) != nil {
		return nil, false
	}
	for _, value := range values {
		if !headerValuePattern.MatchString(value) {
			return nil, false
		}
	}
	return values, true
}
