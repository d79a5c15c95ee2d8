package idemadmin

import (
	"crypto/sha256"
	_ "embed" // for the template and the stylesheet
	"encoding/base64"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/idem/idem/internal/admin"
)

var (
	//go:embed page.html
	templateText string
	//go:embed page.css
	stylesheet string

	pageTemplate = template.Must(template.New("").Funcs(template.FuncMap{
		"stylesheet":      func() template.CSS { return template.CSS(stylesheet) },
		"escape":          admin.Escape,
		"escapeTruncated": admin.EscapeTruncated,
		"formatTime":      admin.FormatTime,
		"formatAge":       formatAge,
		"formatRecordRef": formatRecordRef,
		"isSelectable":    isSelectable,
	}).Parse(templateText))

	contentSecurityPolicy = "default-src 'none'; style-src 'sha256-" + hashStylesheet() +
		"'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// hashStylesheet returns the base64 SHA-256 of the stylesheet, with line endings normalized as in a browser.
func hashStylesheet() string {
	hash := sha256.Sum256([]byte(strings.ReplaceAll(stylesheet, "\r\n", "\n")))
	return base64.StdEncoding.EncodeToString(hash[:])
}

func formatAge(created time.Time) string {
	const day = 24 * time.Hour
	age := time.Since(created)
	switch {
	case age < time.Minute:
		return "just now"
	case age < 2*time.Hour:
		return fmt.Sprintf("%d min ago", age/time.Minute)
	case age < 2*day:
		return fmt.Sprintf("%d hours ago", age/time.Hour)
	default:
		return fmt.Sprintf("%d days ago", age/day)
	}
}
