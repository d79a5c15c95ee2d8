// Package boltfile contains all knowledge of bbolt's page format. It locks, creates, reads, validates,
// repairs and compacts bbolt files.
//
// bbolt trusts its pages, which have no checksums: it recurses until the process dies on a cycle of
// pointers, skips keys if a count is wrong, and frees pages that are in use if an overflow count is wrong.
// A caller avoids all of these, without reading the whole file, in three steps:
//
//  1. [Snapshot.Validate] checks the branch pages and the freelist when the file is opened.
//  2. A [Tree] reads keys without bbolt, and checks every offset that it follows.
//  3. A [WriteGuard] checks the leaves that a write can reach, before bbolt touches them.
package boltfile
