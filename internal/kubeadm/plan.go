package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Plan is what Install or Uninstall would do.
type Plan struct {
	// Notes are what the operator should know before agreeing.
	Notes []string

	node Node
	// If one of first fails, the run ends, and those that it began are undone.
	// Each of rest is then tried whatever became of the others.
	first, rest []step
}

type step struct {
	text     string
	do, undo func(context.Context) error
}

// add appends to rest.
func (p *Plan) add(text string, do func(context.Context) error) {
	p.rest = append(p.rest, step{text: text, do: do})
}

// Steps describes each step. The lines after a text's first are details.
func (p *Plan) Steps() (texts []string) {
	for _, s := range slices.Concat(p.first, p.rest) {
		texts = append(texts, s.text)
	}
	return texts
}

func (s step) title() string {
	line, _, _ := strings.Cut(s.text, "\n")
	return strings.TrimRight(line, ":.")
}

// Run carries the plan out, and tells of each step as it begins.
func (p *Plan) Run(ctx context.Context, tell func(string)) error {
	lock, err := p.node.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	for i, s := range p.first {
		tell(s.title())
		if err := s.do(ctx); err != nil {
			// Ctrl-C ends a step, but not its undoing.
			return undo(context.WithoutCancel(ctx), p.first[:i+1], err, tell)
		}
	}
	var left []error
	for _, s := range p.rest {
		if ctx.Err() != nil {
			left = append(left, fmt.Errorf("- %s: interrupted", s.title()))
			continue
		}
		tell(s.title())
		if err := s.do(ctx); err != nil {
			left = append(left, fmt.Errorf("- %s: %w", s.title(), err))
		}
	}
	if left != nil {
		return fmt.Errorf("these steps are left, and running the command again is safe:\n%w", errors.Join(left...))
	}
	return nil
}

func undo(ctx context.Context, steps []step, cause error, tell func(string)) error {
	var troubles []error
	for _, s := range slices.Backward(steps) {
		if s.undo != nil {
			tell("Undo: " + s.title())
			troubles = append(troubles, s.undo(ctx))
		}
	}
	switch err := errors.Join(troubles...); {
	case troubles == nil:
		return cause
	case err != nil:
		return fmt.Errorf("%w\nThe steps were undone, with this trouble:\n%w", cause, err)
	}
	return fmt.Errorf("%w\nEverything was put back as it was before the install", cause)
}
