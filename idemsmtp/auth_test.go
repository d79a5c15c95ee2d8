package idemsmtp

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestSendAuthenticatesWithToken(t *testing.T) {
	encodeResponse := func(token string) string {
		return encodeBase64("user=shop\x01auth=Bearer " + token + "\x01\x01")
	}
	longToken := strings.Repeat("t", 2000)
	accept := replyWith("235 ok\r\n")
	for _, test := range []struct {
		token        string
		server       fakeServer
		expectedCode int
	}{
		{"short", fakeServer{"AUTH XOAUTH2 " + encodeResponse("short"): accept}, 0},
		{longToken, fakeServer{"AUTH XOAUTH2": replyWith("334 \r\n"), encodeResponse(longToken): accept}, 0},
		{"expired", fakeServer{"AUTH": replyWith("334 e30=\r\n"), "": replyWith("535 5.7.8 invalid\r\n")}, 535},
	} {
		test.server["EHLO"] = offerExtensions("AUTH XOAUTH2")
		sender, _ := startFakeServer(t, test.server)
		sender.Username = "shop"
		sender.Token = func(context.Context) (string, error) { return test.token, nil }
		err := sendSmallMessage(t.Context(), sender)
		assert.Equal(t, extractReplyCode(err), test.expectedCode)
		assert.Equal(t, err == nil, test.expectedCode == 0)
	}
}

func TestSendReportsTokenErrorAsSessionError(t *testing.T) {
	tokenErr := errors.New("revoked")
	sender, _ := startFakeServer(t, fakeServer{})
	sender.Username = "shop"
	sender.Token = func(context.Context) (string, error) { return "", tokenErr }
	err := sendSmallMessage(t.Context(), sender)
	for _, expected := range []error{tokenErr, ErrSession, idem.ErrNotDone} {
		assert.ErrorIs(t, err, expected)
	}
}

func TestSendNamesMechanismsThatServerOffers(t *testing.T) {
	sender, _ := startFakeServer(t, fakeServer{"EHLO": offerExtensions("AUTH GSSAPI XOAUTH2")})
	sender.Username = "shop"
	assert.ErrorContains(t, sendSmallMessage(t.Context(), sender), `["GSSAPI" "XOAUTH2"]`)
}
