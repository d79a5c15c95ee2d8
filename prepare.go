package idem

// This file turns the arguments of a call into its request.

import (
	"cmp"

	"github.com/idem/idem/internal/encoding/fingerprint"
)

// applyOptions sets the scope's options that apply to this call, and then opts.
func (c *call) applyOptions(opts []Option) {
	c.callOptions = c.key.scope.defaults
	if c.retry != nil && !c.inheritsRetry() {
		c.retry = nil
	}
	if c.isFlow || c.isTx {
		c.lookup = nil
	}
	c.apply(opts)
}

// prepare validates the call's arguments and completes c.request.
func (c *call) prepare(fingerprintValue any) error {
	if err := c.key.validate(); err != nil {
		return err
	}
	if err := c.validateStep(); err != nil {
		return err
	}
	if err := c.validateTx(); err != nil {
		return err
	}
	if err := cmp.Or(c.retry.validate(), c.validateReconcile()); err != nil {
		return newInvalidError(c.key, err)
	}
	c.resultTypeError = c.result.validate(c.codec)
	if c.resultTypeError != nil && !c.result.isLegacyType() {
		return newInvalidError(c.key, c.resultTypeError)
	}
	c.fingerprint, c.fingerprintError = fingerprint.Compute(fingerprintValue)
	if !c.fingerprint.CanMatch() {
		return newInvalidError(c.key, c.fingerprintError)
	}
	c.retention = c.key.scope.retention
	c.flowID = c.key.steps.flowID()
	return nil
}

// checkLegacyTypes returns an error if c must not replace previous, because a type is valid only for replays.
func (c *call) checkLegacyTypes(previous *recordSnapshot) error {
	if c.resultTypeError != nil || c.fingerprintError != nil && previous.state() == absent {
		return newInvalidError(c.key, cmp.Or(c.resultTypeError, c.fingerprintError))
	}
	return nil
}
