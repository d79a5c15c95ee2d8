package idemadmin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
)

const maxFormBytes = 1 << 20

// A resolveForm is the content of a submitted form.
type resolveForm struct {
	admin.Resolution
	RecordRefs []string // the selected records; see formatRecordRef
}

func parseResolveForm(values url.Values) resolveForm {
	form := resolveForm{
		Outcome:    admin.Outcome(values.Get("outcome")),
		Result:     values.Get("result"),
		Code:       values.Get("code"),
		Message:    values.Get("message"),
		RecordRefs: values["record"],
	}
	if values.Has("all") {
		form.RecordRefs = values["shown"]
	}
	return form
}

func (f resolveForm) validate() error {
	if count := len(f.RecordRefs); count == 0 || count > pageSize {
		return fmt.Errorf("%d keys are selected; select 1 to %d keys to resolve", count, pageSize)
	}
	return f.Validate()
}

// IsSelected reports whether the form selects the record that ref identifies.
func (f resolveForm) IsSelected(ref string) bool { return slices.Contains(f.RecordRefs, ref) }

// isSelectable reports whether entry can be resolved together with others. A flow cannot, so that it
// never gets a result that was meant for one of its steps. An unreadable record cannot, because its
// operation may have completed. A pending record cannot, so that retrying it never repeats one in doubt.
func isSelectable(entry admin.Entry) bool {
	return entry.State == idem.InDoubt && entry.ReadError == nil
}

// formatRecordRef returns the form value that identifies the displayed version of a record.
func formatRecordRef(entry admin.Entry) string {
	return fmt.Sprintf("%d %s", entry.Version, entry.Key)
}

// parseRecordRef returns a record that has only the key and the version that ref identifies.
func parseRecordRef(db *idem.DB, ref string) (idem.Record, error) {
	versionText, keyText, _ := strings.Cut(ref, " ")
	version, err := strconv.ParseUint(versionText, 10, 64)
	if err != nil {
		return idem.Record{}, fmt.Errorf("%w: form field record has no version; reload the page", idem.ErrInvalid)
	}
	key, err := db.ParseKey(keyText)
	return idem.Record{Key: key, Version: version}, err
}

// submitForm resolves the records that the request's form selects, and adds the notices for them.
func (p *page) submitForm(db *idem.DB, r *http.Request) {
	err := r.ParseForm()
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		p.addError(http.StatusRequestEntityTooLarge,
			errors.New("form is larger than 1 MiB; call idem.Resolve to store a larger result"))
		return
	}
	if err != nil {
		p.addError(http.StatusBadRequest, fmt.Errorf("parsing the form: %w", err))
		return
	}
	form := parseResolveForm(r.PostForm)
	if err := form.validate(); err != nil {
		p.RejectedForm = form
		p.addError(http.StatusBadRequest, err)
		return
	}
	p.resolveRecords(r.Context(), db, form)
}

// resolveRecords resolves each selected record separately, so an error for one does not affect the others.
func (p *page) resolveRecords(ctx context.Context, db *idem.DB, form resolveForm) {
	var resolvedKeys []idem.Key
	for _, ref := range form.RecordRefs {
		record, err := parseRecordRef(db, ref)
		if err == nil {
			err = form.Apply(ctx, record)
		}
		if errors.Is(err, idem.ErrInvalid) {
			p.RejectedForm = form
		}
		if err != nil {
			p.addError(statusForError(err), err)
			continue
		}
		resolvedKeys = append(resolvedKeys, record.Key)
	}
	if len(resolvedKeys) == 0 {
		return
	}
	subject := resolvedKeys[0].String()
	if len(resolvedKeys) > 1 {
		subject = fmt.Sprintf("%d keys", len(resolvedKeys))
	}
	p.Notices = append(p.Notices, notice{Text: fmt.Sprintf("Resolved %s. %s", subject, form.Outcome.DescribeRetry())})
}
