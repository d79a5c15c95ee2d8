package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/examples/internal/smtpd"
)

// The customers that a service rejects.
const (
	emptyAccount   = "empty@example.com"   // the bank declines transfers from it
	frozenAccount  = "frozen@example.com"  // the bank declines transfers to it, until unfreezeAccount is called
	unknownAddress = "nowhere@example.com" // the courier rejects it
	unknownMailbox = "nobody@example.com"  // the mail server rejects it
)

// fakeServices are a bank, a courier and a mail server on loopback ports. The bank and the courier
// each execute their first request and then drop the connection, so that its response is lost.
type fakeServices struct {
	httpServer *httptest.Server
	smtpServer *smtpd.Server
	log        io.Writer
	isUnfrozen atomic.Bool

	mu             sync.Mutex
	transferIDs    map[string]string // by idempotency key
	parcelIDs      map[string]string // by reference
	mailRecipients []string
	effects        []string // in order of execution
}

// startFakeServices starts the services, which describe what they do on log.
func startFakeServices(log io.Writer) (*fakeServices, error) {
	s := &fakeServices{log: log, transferIDs: map[string]string{}, parcelIDs: map[string]string{}}
	var err error
	s.smtpServer, err = smtpd.Start(s.recordMail)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /transfers", s.newHandler(s.createTransfer))
	mux.Handle("POST /parcels", s.newHandler(s.createParcel))
	mux.Handle("GET /parcels/{reference}", s.newHandler(s.findParcel))
	mux.Handle("GET /messages/{id}", s.newHandler(s.findMessage))
	s.httpServer = httptest.NewServer(mux)
	return s, nil
}

func (s *fakeServices) close() {
	s.httpServer.Close()
	s.smtpServer.Close()
}

func (s *fakeServices) newClient() client {
	url := s.httpServer.URL
	return client{BankURL: url, CourierURL: url, MailLogURL: url, SMTPAddr: s.smtpServer.Addr}
}

func (s *fakeServices) unfreezeAccount() { s.isUnfrozen.Store(true) }

func (s *fakeServices) listEffects() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.effects)
}

// newHandler returns a handler that calls serve with s.mu locked, and responds with its status and ID.
func (s *fakeServices) newHandler(serve func(*http.Request) (status int, id string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		status, id := serve(r)
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(id) // the client may have disconnected
	}
}

func (s *fakeServices) createTransfer(r *http.Request) (status int, id string) {
	key := r.Header.Get("Idempotency-Key")
	if id, ok := s.transferIDs[key]; ok {
		s.logEvent("the bank recognized the token, and returned transfer " + id)
		return http.StatusOK, id
	}
	var transfer Transfer
	if err := json.NewDecoder(r.Body).Decode(&transfer); err != nil {
		return http.StatusBadRequest, ""
	}
	if transfer.From == emptyAccount || transfer.To == frozenAccount && !s.isUnfrozen.Load() {
		return http.StatusPaymentRequired, ""
	}
	effect := fmt.Sprintf("the bank moved %d cents from %s to %s", transfer.Cents, transfer.From, transfer.To)
	s.transferIDs[key] = s.recordEffect("T", effect)
	if len(s.transferIDs) == 1 {
		s.dropResponse()
	}
	return http.StatusOK, s.transferIDs[key]
}

func (s *fakeServices) createParcel(r *http.Request) (status int, id string) {
	var recipient string
	if err := json.NewDecoder(r.Body).Decode(&recipient); err != nil {
		return http.StatusBadRequest, ""
	}
	if recipient == unknownAddress {
		return http.StatusUnprocessableEntity, ""
	}
	isFirst := len(s.parcelIDs) == 0
	id = s.recordEffect("P", "the courier booked a parcel to "+recipient)
	s.parcelIDs[r.Header.Get("Reference")] = id
	if isFirst {
		s.dropResponse()
	}
	return http.StatusOK, id
}

func (s *fakeServices) findParcel(r *http.Request) (status int, id string) {
	id, ok := s.parcelIDs[r.PathValue("reference")]
	if !ok {
		return http.StatusNotFound, ""
	}
	s.logEvent("the courier searched for the token, and found parcel " + id)
	return http.StatusOK, id
}

func (s *fakeServices) recordMail(phase smtpd.Phase, recipient string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if recipient == unknownMailbox {
		return smtpd.NewRejection(smtpMailboxUnavailable)
	}
	if phase == smtpd.Stored {
		s.mailRecipients = append(s.mailRecipients, recipient)
		s.recordEffect("M", "the mail server accepted a receipt for "+recipient)
	}
	return nil
}

func (s *fakeServices) findMessage(r *http.Request) (status int, id string) {
	id = r.PathValue("id")
	for _, recipient := range s.mailRecipients {
		if strings.Contains(strings.Join(s.smtpServer.Inbox(recipient), ""), id) {
			return http.StatusOK, id
		}
	}
	return http.StatusNotFound, ""
}

// recordEffect logs effect, and returns a new ID that starts with idPrefix.
func (s *fakeServices) recordEffect(idPrefix, effect string) string {
	s.logEvent(effect)
	s.effects = append(s.effects, effect)
	return fmt.Sprint(idPrefix, len(s.effects))
}

// dropResponse closes the connection of the current request. It does not return.
func (s *fakeServices) dropResponse() {
	s.logEvent("the response was lost, so the step is in doubt")
	panic(http.ErrAbortHandler)
}

func (s *fakeServices) logEvent(event string) { fmt.Fprintln(s.log, "    "+event) }
