package idemsmtp

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

const (
	dataBufferBytes = 32 << 10

	// maxPipelinedCommands keeps a batch within the socket's buffers, so that writing it cannot block on a
	// server that is itself blocked on writing replies (RFC 2920, section 3.1).
	maxPipelinedCommands = 32
)

// A command is one of the commands that precede the text of a message.
type command struct {
	verb      string
	line      string
	recipient string // of RCPT
}

// expectedClass returns the class of the positive reply to c.
func (c command) expectedClass() replyClass {
	if c.verb == "DATA" {
		return classIntermediate
	}
	return classCompletion
}

// A transaction sends one message on an open connection.
type transaction struct {
	conn    *conn
	message *message

	// These fields describe how far the transaction got.
	failedVerb string // the command before the text that failed, if any
	isInStep   bool   // every command has had its reply, and the server is waiting for another
}

// sendUntilFinalDot sends the envelope and the text. It returns nil only if the server is waiting for the final dot.
func (t *transaction) sendUntilFinalDot(ctx context.Context) error {
	if err := t.message.checkExtensions(t.conn.extensions); err != nil {
		t.isInStep = true
		return markUndeliverable(err)
	}
	for _, batch := range t.buildBatches() {
		if err := t.sendBatch(batch); err != nil {
			return err
		}
	}
	t.isInStep = false
	// Cancellation closes the socket asynchronously, so check ctx as well before the dot is sent.
	if err := cmp.Or(t.sendText(), ctx.Err()); err != nil {
		return classifyError(fmt.Errorf("DATA: %w", err))
	}
	return nil
}

// buildBatches returns the commands up to DATA, grouped so that each batch is sent in one round trip.
func (t *transaction) buildBatches() [][]command {
	var commands []command
	if t.conn.needsReset {
		commands = append(commands, command{verb: "RSET", line: "RSET"})
	}
	commands = append(commands, command{verb: "MAIL", line: t.message.buildMailCommand(t.conn.extensions)})
	for _, address := range t.message.to {
		commands = append(commands, command{verb: "RCPT", line: "RCPT TO:<" + address + ">", recipient: address})
	}
	batchSize := 1
	if t.conn.extensions.has("PIPELINING") {
		batchSize = maxPipelinedCommands
	}
	data := command{verb: "DATA", line: "DATA"}
	if len(t.message.to) == 1 {
		return slices.Collect(slices.Chunk(append(commands, data), batchSize))
	}
	// A server accepts DATA if it has accepted any recipient, so DATA waits for the replies about all of them.
	return append(slices.Collect(slices.Chunk(commands, batchSize)), []command{data})
}

// sendBatch sends batch, reads its replies, and returns the first error.
func (t *transaction) sendBatch(batch []command) error {
	var lines strings.Builder
	for _, c := range batch {
		lines.WriteString(c.line + "\r\n")
	}
	t.isInStep = false
	if _, err := t.conn.Write([]byte(lines.String())); err != nil {
		return t.recordFailure(batch[0], err)
	}
	var firstErr error
	for _, c := range batch {
		_, err := t.conn.expectReply(c.expectedClass())
		if err != nil && firstErr == nil {
			firstErr = t.recordFailure(c, err)
		}
		// Once a server has accepted DATA, only closing the connection aborts the transaction.
		if isConnectionLost(err) || c.verb == "DATA" && err == nil {
			return firstErr
		}
	}
	t.isInStep = true
	return firstErr
}

// recordFailure records that c has failed with err, and returns err with its context and class.
func (t *transaction) recordFailure(c command, err error) error {
	t.failedVerb = c.verb
	reply := findReply(err)
	switch {
	case reply == nil:
		return fmt.Errorf("%s: %w", c.verb, err)
	case c.verb == "RSET":
		return markSession(fmt.Errorf("RSET: %w", err))
	case c.verb == "MAIL" && reply.Code != codeTooLarge:
		return markSession(fmt.Errorf("sender %q: %w", t.message.from, err))
	case c.verb == "RCPT" && !isSessionReply(reply):
		return classifyError(&RecipientError{Address: c.recipient, Err: err})
	}
	return classifyError(fmt.Errorf("%s: %w", c.verb, err))
}

// sendText sends the message, but not the final dot. It returns nil only if the server is still waiting for that dot.
func (t *transaction) sendText() error {
	writer := bufio.NewWriterSize(t.conn, dataBufferBytes)
	writeDotStuffed(writer, t.message.data)
	writeErr := writer.Flush()
	// A server that stops reading often sends its reason, which is more useful than writeErr.
	replyErr := t.conn.checkNoPendingReply()
	if writeErr == nil || isNegativeReply(replyErr) {
		return replyErr
	}
	return writeErr
}

// mayBeStale reports whether err, the transaction's error, may be due to the age of a reused connection: the server
// has closed it, or accepts no further message on it. None of the text has been sent in that case.
func (t *transaction) mayBeStale(err error) bool {
	return t.failedVerb == "RSET" || t.failedVerb == "MAIL" || t.failedVerb != "" && isConnectionLost(err)
}
