package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestParseListAcceptsCommonEncodingsAndAddressForms(t *testing.T) {
	utf16Encoder := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	const plainList = "# readers\nada@example.com\n\n  Zoë <zoe@example.com>,\nLovelace, A. <al@example.com>;\n" +
		"\"Doe, J\" <\"j d\"@example.com>\n\u200bADA@Example.com\u00a0\nAgain <ada@example.com>\n" +
		"ada@example.com <ada@example.com>\n'al@example.com' <al@example.com>\n\"Lovelace, A. <al@example.com>\""
	expected := []recipient{
		{"", "ada@example.com"},
		{"Zoë", "zoe@example.com"},
		{"Lovelace, A.", "al@example.com"},
		{"Doe, J", `"j d"@example.com`},
	}
	for name, text := range map[string]string{
		"UTF-8":          plainList,
		"UTF-8 with BOM": "\ufeff" + plainList,
		"UTF-16":         assert.Must(utf16Encoder.String(plainList)),
		"CRLF":           strings.ReplaceAll(plainList, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(plainList, "\n", "\r"),
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "list.txt")
			assert.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			parsed, err := parseFile(path, func(text string) (list, error) { return parseList(text, "") })
			assert.NoError(t, err)
			assert.DeepEqual(t, parsed.recipients, expected)
		})
	}
}

func TestParseListReportsNumberOfInvalidLine(t *testing.T) {
	for _, line := range []string{
		"#N/A",
		"#REF!",
		"Email",
		"a@example.com, b@example.com",
		"a@example.com <b@example.com> c",
		"a@example.com, B <b@example.com>",
		"'a@example.com'",
		"mailto:a@example.com",
		"a@example.com.",
		"a\u200b@example.com",
		"Zo\xeb <z@example.com>",
		"Ada,a@example.com",
		"a@example.com\x1b[0m",
		strings.Repeat("a", 2000) + "@example.com",
	} {
		_, err := parseList("ok@example.com\n"+line, "")
		if err == nil || !strings.Contains(err.Error(), "line 2") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%q: got %q, expected an error for line 2 without escape characters", line, err)
		}
	}
}

func TestParseListRejectsEmptyList(t *testing.T) {
	_, err := parseList("\n# nobody\n", "")
	assert.ErrorContains(t, err, "no addresses")
}

func TestParseListReadsCSVExports(t *testing.T) {
	for name, text := range map[string]string{
		"plain": "email,name\nada@example.com,Ada King\n,\n",
		"Excel": "sep=;\nReaders;\n\nName;E-Mail\nAda King;ada@example.com\n",
		"tabs":  "id\tnote\tname\temail\n#1\t\tAda King\tada@example.com\n",
		"Google": "First Name,Last Name,Notes,E-mail 1 - Label,E-mail 1 - Value,E-mail 2 - Value\n" +
			"Ada,King,\"two\nlines\",* Home,ada@example.com ::: old@example.com,\n",
		"Outlook": "First Name,Last Name,E-mail Address,E-mail Type,E-mail Display Name,E-mail 2 Address\n" +
			"Ada,King,ada@example.com,SMTP,Ada (ada@example.com),\n",
		"Mailchimp": "\"Email Address\",\"First Name\",\"Last Name\",MEMBER_RATING\nada@example.com,Ada,King,2\n",
	} {
		t.Run(name, func(t *testing.T) {
			parsed, err := parseList(text, "")
			assert.NoError(t, err)
			assert.DeepEqual(t, parsed, list{recipients: []recipient{{"Ada King", "ada@example.com"}}})
		})
	}
}

func TestParseListNeedsColumnIfSeveralContainAddresses(t *testing.T) {
	const text = "Work Email,Home Email\na@example.com,b@example.com\n"
	_, err := parseList(text, "")
	assert.ErrorContains(t, err, `["Work Email" "Home Email"]`)
	parsed, err := parseList(text, "home email")
	assert.NoError(t, err)
	assert.DeepEqual(t, parsed.recipients, []recipient{{"", "b@example.com"}})
	_, err = parseList(text, "other")
	assert.ErrorContains(t, err, `-column is "other"`)
}

func TestParseListReportsRowsWithoutAddress(t *testing.T) {
	parsed, err := parseList("email,name\n,Bob\n#N/A,Eve\n,c@example.com\na@example.com,Ada\n", "")
	assert.DeepEqual(t, parsed.skippedLines, []int{2})
	assert.ErrorContains(t, err, `line 3, "#N/A"`)
	assert.ErrorContains(t, err, "line 4")
}

func TestParseListMergesSpellingsOfDomain(t *testing.T) {
	parsed, err := parseList("\"a@bücher.example\"\nA@xn--bcher-kva.example\na@BÜCHER.example\n", "")
	assert.NoError(t, err)
	assert.DeepEqual(t, parsed.recipients, []recipient{{"", "a@xn--bcher-kva.example"}})
}
