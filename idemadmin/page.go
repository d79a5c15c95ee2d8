package idemadmin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
)

// A page is the template's data. It shows either one record or the overview.
type page struct {
	status  int
	Notices []notice

	KeyQuery string       // the key that the request searches for
	Entry    *admin.Entry // the record of that key
	Overview *overview
	List     pagedList // the record's steps, or the overview's records

	Outcomes     []admin.Outcome // the form's choices; the page has no form if this is empty
	RejectedForm resolveForm     // invalid input, which is displayed again for correction
}

// A notice is a message at the top of the page. Its text is escaped with [admin.Escape].
type notice struct {
	Text    string
	IsError bool
}

// addError adds a notice for err. The first call determines the response's status.
func (p *page) addError(status int, err error) {
	if p.status == http.StatusOK {
		p.status = status
	}
	p.Notices = append(p.Notices, notice{Text: admin.Escape(err.Error()), IsError: true})
}

func statusForError(err error) int {
	switch {
	case errors.Is(err, idem.ErrStale):
		return http.StatusConflict
	case errors.Is(err, idem.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, idem.ErrInvalid):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// load reads the record or the overview that query selects.
func (p *page) load(ctx context.Context, db *idem.DB, query url.Values) {
	formWasSubmitted := len(p.Notices) > 0
	p.KeyQuery = strings.TrimSpace(query.Get("key"))
	p.List.after = parseCursor(query.Get("after"))
	var err error
	if p.KeyQuery != "" {
		err = p.loadRecord(ctx, db)
	} else {
		err = p.loadOverview(ctx, db, query.Get("scope"), parseTab(query))
	}
	wasRemovedByForm := formWasSubmitted && errors.Is(err, idem.ErrNotFound)
	if err != nil && !wasRemovedByForm {
		p.addError(statusForError(err), err)
	}
	p.List.setLinks(query)
}

func (p *page) loadRecord(ctx context.Context, db *idem.DB) error {
	entry, err := admin.Lookup(ctx, db, p.KeyQuery)
	if err != nil {
		return err
	}
	p.Entry = &entry
	p.Outcomes = entry.AvailableOutcomes()
	for step, err := range admin.Entries(entry.Steps(ctx)) {
		if err != nil {
			return err
		}
		p.List.add(step)
	}
	return nil
}
