package main

import (
	"fmt"
	"regexp"
	"testing"
)

func TestDemoDeliversOneMessagePerAddress(t *testing.T) {
	output := newFixture(t, 0, noFault).runMailer(nil, exitOK,
		"five@example.com is in doubt", "seven@example.com is in doubt", "found at the server: true")
	for user, attemptCount := range map[string]int{
		"one": 1, "two": 3, "three": 2, "four": 2, "five": 1, "six": 1, "seven": 1,
	} {
		pattern := fmt.Sprintf(`(?m)^%s@example.com +6 +%d +1 `, user, attemptCount)
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("no row matches %q in\n%s", pattern, output)
		}
	}
}
