package boltfile

import "testing"

func FuzzParseNode(f *testing.F) {
	for _, flags := range []uint16{branchPage, leafPage} {
		page := encodeNode(2, flags, []Element{{Key: []byte("key")}}, 64)
		f.Add(page)
		f.Add(page[:pageHeaderSize+elementHeaderSize])
	}
	f.Fuzz(func(t *testing.T, page []byte) {
		parsed, err := parseNode(page)
		if err != nil || parsed.validate(keyRange{}, 4096) != nil {
			return
		}
		for index := range int(parsed.Count) {
			element := parsed.element(index)
			if len(element.Key) == 0 || element.end > len(page) || element.isBucket && parsed.Flags != leafPage {
				t.Fatalf("%x is valid, but has the element %+v", page, element)
			}
		}
	})
}
