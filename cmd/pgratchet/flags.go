package main

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// No error in this file repeats a value. One that is wrong may be a connection
// string that went astray, with its password.

func envName(flag string) string {
	return "PGRATCHET_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func envIsTrue(flag string) bool {
	value, err := strconv.ParseBool(os.Getenv(envName(flag)))
	return err == nil && value
}

// settleFlags fills the flags that were not given from the environment, and checks them all.
func settleFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		switch {
		case err != nil || flag.Name == "help":
		case flag.Changed:
			err = checkValue(flag, "--"+flag.Name)
		default:
			err = readEnv(flag)
		}
	})
	return err
}

// readEnv sets a flag from its variable, unless that is empty. A repeatable flag takes a value a line.
func readEnv(flag *pflag.Flag) error {
	name := envName(flag.Name)
	text := os.Getenv(name)
	if text == "" {
		return nil
	}
	values := []string{text}
	if _, repeatable := flag.Value.(pflag.SliceValue); repeatable {
		values = strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	}
	for _, value := range values {
		if err := flag.Value.Set(value); err != nil {
			return badValue(flag, name, err)
		}
	}
	return checkValue(flag, name)
}

// strayConninfo matches a connection string, also one whose flag was swallowed by another that lacked a value.
var strayConninfo = regexp.MustCompile(`(?s)^\s*(--\w+=)?(postgres(ql)?://|(\w+\s*=.*)?password\s*=)`)

// checkValue refuses what the library would quote back, and what it would take
// for "use the default": drop --name "$UNSET" must not drop the default stream.
func checkValue(flag *pflag.Flag, field string) error {
	if flag.Name == "source" || flag.Name == "target" {
		return nil
	}
	values := []string{flag.Value.String()}
	if list, repeatable := flag.Value.(pflag.SliceValue); repeatable {
		values = list.GetSlice()
	}
	switch kind := flag.Value.Type(); {
	case slices.ContainsFunc(values, strayConninfo.MatchString):
		return fault.Usage(field, "its value looks like a connection string, which belongs in --source or --target")
	case strings.HasPrefix(kind, "string") && slices.Contains(values, ""):
		return fault.Usage(field, "it must not be empty")
	case kind == "int" && values[0] == "0", kind == "duration" && values[0] == "0s", kind == "size" && values[0] == "":
		return fault.Usage(field, "it must be more than zero")
	}
	return nil
}

// flagError restates an error of pflag's.
func flagError(cmd *cobra.Command, err error) error {
	if e, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return badValue(e.GetFlag(), "--"+e.GetFlag().Name, e.Unwrap())
	}
	if e, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return fault.Usage("--"+e.GetFlag().Name, "it needs a value")
	}
	if e, ok := errors.AsType[*pflag.NotExistError](err); ok && e.GetSpecifiedShortnames() == "" && plainWord.MatchString(e.GetSpecifiedName()) {
		return fault.Usage("flag", "%s has no --%s", cmd.Name(), e.GetSpecifiedName())
	}
	return fault.Usage("flag", "write each as --flag value or --flag=value, with two hyphens")
}

func badValue(flag *pflag.Flag, field string, err error) error {
	switch flag.Value.Type() {
	case "bool":
		return fault.Usage(field, "expected true or false")
	case "int":
		return fault.Usage(field, "expected a whole number")
	case "duration":
		return fault.Usage(field, "expected a duration, such as 30s, 5m or 1h")
	}
	return fault.Usage(field, "%v", err) // from one of the types in values.go
}
