package main

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
)

// outputFlag gives a report command -o, and returns the function that prints
// its result in the chosen form.
func outputFlag(cmd *cobra.Command) func(value any, text func(io.Writer)) error {
	chosen := format("text")
	cmd.Flags().VarP(&chosen, "output", "o", "text or json")
	return func(value any, text func(io.Writer)) error {
		if chosen == "text" {
			text(cmd.OutOrStdout())
			return nil
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
}

type format string

func (f *format) String() string { return string(*f) }

func (*format) Type() string { return "format" }

func (f *format) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("use text or json")
	}
	*f = format(value)
	return nil
}
