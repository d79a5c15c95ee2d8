package stockroom

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/google/uuid"
)

// scanFileHeader names the columns. The ID is last, so that a truncated line is never a valid scan.
const scanFileHeader = "barcode,change,id"

const maxQuantity = 9999

var (
	// A scanner may add a symbology prefix such as "]E0". A spreadsheet may remove leading zeros.
	barcodePattern   = regexp.MustCompile(`^(?:\][A-Za-z]\d)?(\d{7,14})$`)
	separatorPattern = regexp.MustCompile(`[,;\t]`)

	multiplicationSignReplacer = strings.NewReplacer("x", "*", "X", "*", "×", "*")
)

// A Scan is one movement of goods.
type Scan struct {
	ID      string // identifies the movement: two scans of the same barcode have different IDs
	Barcode string
	Change  int64
}

// String returns the scan as a line of a scan file.
func (s Scan) String() string { return fmt.Sprintf("%s,%+d,%s", s.Barcode, s.Change, s.ID) }

// parseScan parses a line of a scan file.
func parseScan(line string) (Scan, error) {
	fields := splitFields(line)
	if len(fields) != 3 {
		return Scan{}, errors.New("expected " + scanFileHeader + `, as written by the commands "in" and "out"`)
	}
	barcode, err := parseBarcode(fields[0])
	if err != nil {
		return Scan{}, err
	}
	change, err := strconv.ParseInt(fields[1], 10, 32)
	if err != nil {
		return Scan{}, errors.New("the change must be a whole number of up to 9 digits, such as 12 or -1")
	}
	id, err := uuid.Parse(fields[2])
	if err != nil {
		return Scan{}, errors.New("the id must be a complete UUID")
	}
	return Scan{ID: id.String(), Barcode: barcode, Change: change}, nil
}

func isHeader(line string) bool {
	return strings.EqualFold(strings.Join(splitFields(line), ","), scanFileHeader)
}

func splitFields(line string) []string {
	fields := separatorPattern.Split(line, -1)
	for index, field := range fields {
		fields[index] = trimPadding(field)
	}
	return fields
}

// parseEntry parses input from a scanner or a keyboard: BARCODE or QUANTITY*BARCODE.
func parseEntry(entry string) (barcode string, quantity int64, err error) {
	quantityText, barcodeText, hasQuantity := strings.Cut(multiplicationSignReplacer.Replace(entry), "*")
	if !hasQuantity {
		barcode, err = parseBarcode(entry)
		return barcode, 1, err
	}
	quantity, err = strconv.ParseInt(trimPadding(quantityText), 10, 32)
	if err != nil || quantity < 1 || quantity > maxQuantity {
		return "", 0, fmt.Errorf("expected a barcode, or a quantity from 1 to %d and a barcode, as in 12*4006381333931",
			maxQuantity)
	}
	barcode, err = parseBarcode(barcodeText)
	return barcode, quantity, err
}

// parseBarcode returns an EAN, UPC-A or GTIN-14 padded to 13 digits, because scanners
// send different numbers of leading zeros for the same label.
func parseBarcode(text string) (string, error) {
	groups := strings.FieldsFunc(text, func(r rune) bool { return r == '-' || isPadding(r) })
	match := barcodePattern.FindStringSubmatch(strings.Join(groups, ""))
	if match == nil {
		return "", errors.New("expected an EAN or UPC-A barcode, with all of its digits and nothing else")
	}
	gtin14 := fmt.Sprintf("%014s", match[1])
	if !hasValidCheckDigit(gtin14) {
		return "", errors.New("the barcode's check digit is wrong; scan or type it again")
	}
	return strings.TrimPrefix(gtin14, "0"), nil
}

// hasValidCheckDigit reports whether the digits of gtin14, weighted 3, 1, 3, 1..., sum to a multiple of 10.
func hasValidCheckDigit(gtin14 string) bool {
	sum := 0
	for index, digit := range gtin14 {
		weight := 1
		if index%2 == 0 {
			weight = 3
		}
		sum += int(digit-'0') * weight
	}
	return sum%10 == 0
}

func isPadding(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(` "',;`, r) }

func trimPadding(text string) string { return strings.TrimFunc(text, isPadding) }
