package postgres

// This file encodes the arguments of the "@_apply" function of schema.sql, and decodes its reply.

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

// applyCall takes the result of [encodeApplyArgs].
const applyCall = `"@_apply"($1, $2, $3::text::bigint[], $4)`

// A listKind distinguishes the two writes of an ordinary call, for which schema.sql has faster paths.
type listKind int

const (
	kindClaim listKind = iota
	kindCompletion
	kindOther
	kindCount
)

func classifyList(list sqlcore.OperationList) listKind {
	write := &list[0]
	switch {
	case len(list) > 1 || write.Op != driver.Put || write.Data == nil:
		return kindOther
	case write.Old == 0 && write.Held:
		return kindClaim
	case write.Old != 0 && write.NoDependents && !write.Held && !write.Lapsed:
		return kindCompletion
	}
	return kindOther
}

// encodeApplyArgs returns the number of claims, the number of completions, the operations in the order of
// their lists' kinds, and their keys and data.
func encodeApplyArgs(lists []sqlcore.OperationList) []any {
	encoder := operationEncoder{
		array:   make([]byte, 0, 100*len(lists)),
		payload: make([]byte, 0, sqlcore.CountBytes(lists...)),
	}
	var counts [kindCount]int64
	for kind := range kindCount {
		for index, list := range lists {
			if classifyList(list) == kind {
				counts[kind]++
				encoder.appendList(index, list)
			}
		}
	}
	return []any{counts[kindClaim], counts[kindCompletion], "{" + string(encoder.array[1:]) + "}", encoder.payload}
}

type operationEncoder struct {
	array   []byte // the rows of a two-dimensional array in text form, each preceded by a comma
	payload []byte // the keys and data to which the rows refer
}

func (e *operationEncoder) appendList(index int, list sqlcore.OperationList) {
	for _, operation := range list {
		var lapsed int64
		if operation.Lapsed {
			lapsed = 1
		}
		e.array = append(e.array, ",{"...)
		for _, column := range [...]int64{
			int64(index), int64(operation.Op),
			int64(len(e.payload) + 1), int64(len(operation.Key)), int64(len(operation.Data)),
			int64(operation.Old), lapsed,
			int64(operation.Version), operation.Expires, operation.LeaseMillis,
		} {
			e.array = append(strconv.AppendInt(e.array, column, 10), ',')
		}
		e.array[len(e.array)-1] = '}'
		e.payload = append(append(e.payload, operation.Key...), operation.Data...)
	}
}

// A replyElement describes a list whose row count is not 1. Its member names are part of the stored functions.
type replyElement struct {
	ListIndex      int `json:"script"`
	RowCount       int `json:"rows"`
	ConflictingRow *struct {
		Version, Expires int64
		Held             bool
		Size             int
		Data             []byte
	} `json:"met"`
}

// decodeOutcomes returns the outcomes of listCount lists. An empty reply means that each affected one row.
func decodeOutcomes(reply []byte, listCount int) ([]sqlcore.Outcome, error) {
	outcomes := slices.Repeat([]sqlcore.Outcome{{RowCount: 1}}, listCount)
	if len(reply) == 0 {
		return outcomes, nil
	}
	var elements []replyElement
	if err := json.Unmarshal(reply, &elements); err != nil {
		return nil, err
	}
	for _, element := range elements {
		outcome := &outcomes[element.ListIndex]
		outcome.RowCount = element.RowCount
		if row := element.ConflictingRow; row != nil {
			entry := driver.Entry{
				Version: driver.Version(row.Version), Expires: row.Expires, Held: row.Held, Data: row.Data,
			}
			outcome.ConflictingRow = &sqlcore.Row{Entry: entry, DataSize: row.Size}
		}
	}
	return outcomes, nil
}
