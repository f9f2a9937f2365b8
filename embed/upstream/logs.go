// Package upstream holds what all embedded components need: their flags, and
// a tame log.
package upstream

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	stdlog "log"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc/grpclog"
	"k8s.io/client-go/rest"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"skerry/internal/log"
)

// LogFormat keeps Skerry's logger in a component that sets up logging itself.
const LogFormat = "skerry"

// The components log through process-wide state, so this is process-wide too.
var (
	text       *textlogger.Config
	shown      atomic.Bool
	lastError  atomic.Pointer[error]
	fatalError atomic.Pointer[error]
	onFatal    func(error)
	lastWords  sync.Map // of message to error
)

// CaptureLogs hides the components' logs unless Skerry is debugging. Where a
// component would exit the process, it calls fatal and parks that goroutine.
func CaptureLogs(verbosity int, fatal func(error)) error {
	onFatal = fatal
	shown.Store(log.Debugging())
	text = textlogger.NewConfig(textlogger.Output(output{}))
	RestoreLogger()
	klog.OsExit = exit
	rest.SetDefaultWarningHandler(rest.NoWarnings{})

	logrus.SetOutput(output{})
	logrus.AddHook(logrusErrors{})
	logrus.StandardLogger().ExitFunc = exit
	if !log.Debugging() {
		logrus.SetLevel(logrus.ErrorLevel)
	}
	stdlog.SetOutput(output{})
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, output{}))

	if err := raiseVerbosity(strconv.Itoa(verbosity)); err != nil {
		return err
	}
	return logsapi.RegisterLogFormat(LogFormat, factory{}, logsapi.LoggingStableOptions)
}

// RestoreLogger undoes a library's takeover of klog.
func RestoreLogger() { klog.SetLoggerWithOptions(logger(), klog.ContextualLogger(true)) }

// FatalOn treats a message as the last words of a component that calls os.Exit
// right after logging it, and ends the process in good order with err instead.
func FatalOn(message string, err error) { lastWords.Store(message, err) }

// raiseVerbosity applies a -v flag. Asking for detail also shows the logs.
func raiseVerbosity(level string) error {
	if level == "" || level == "0" {
		return nil
	}
	shown.Store(true)
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	return errors.Join(flags.Set("v", level), text.Verbosity().Set(level))
}

func exit(code int) {
	if err := cmp.Or(fatalError.Load(), lastError.Load()); err != nil {
		die(*err)
	}
	die(fmt.Errorf("a component exited with code %d", code))
}

func die(err error) {
	onFatal(err)
	select {}
}

func remember(message string, err error) {
	if err == nil {
		err = errors.New(message)
	} else {
		err = fmt.Errorf("%s: %w", message, err)
	}
	lastError.Store(&err)
}

type output struct{}

func (output) Write(p []byte) (int, error) {
	if shown.Load() {
		log.Raw(string(p))
	}
	return len(p), nil
}

func logger() logr.Logger {
	return logr.New(sink{textlogger.NewLogger(text).GetSink()}).WithCallDepth(1)
}

// sink spares the formatting of lines that nobody sees.
type sink struct{ logr.LogSink }

func (s sink) Info(level int, message string, pairs ...any) {
	if err, ok := lastWords.Load(message); ok {
		die(err.(error))
	}
	if len(pairs) == 0 && calledByFatal() {
		err := errors.New(message)
		fatalError.CompareAndSwap(nil, &err)
	}
	if shown.Load() {
		s.LogSink.Info(level, message, pairs...)
	}
}

// calledByFatal reports whether klog.Fatal or one of its kind is logging, which
// klog passes on as plain information.
func calledByFatal() bool {
	var callers [10]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, "k8s.io/klog/v2.Fatal") || strings.HasPrefix(frame.Function, "k8s.io/klog/v2.Exit") {
			return true
		}
	}
	return false
}

func (s sink) Error(err error, message string, pairs ...any) {
	remember(message, err)
	if shown.Load() {
		s.LogSink.Error(err, message, pairs...)
	}
}

func (s sink) WithValues(pairs ...any) logr.LogSink { return sink{s.LogSink.WithValues(pairs...)} }

func (s sink) WithName(name string) logr.LogSink { return sink{s.LogSink.WithName(name)} }

func (s sink) WithCallDepth(depth int) logr.LogSink {
	return sink{s.LogSink.(logr.CallDepthLogSink).WithCallDepth(depth)}
}

type factory struct{}

func (factory) Create(c logsapi.LoggingConfiguration, _ logsapi.LoggingOptions) (logr.Logger, logsapi.RuntimeControl) {
	_ = raiseVerbosity(strconv.Itoa(int(c.Verbosity))) // a number always parses
	return logger(), logsapi.RuntimeControl{}
}

type logrusErrors struct{}

func (logrusErrors) Levels() []logrus.Level { return []logrus.Level{logrus.FatalLevel} }

func (logrusErrors) Fire(entry *logrus.Entry) error {
	err, _ := entry.Data[logrus.ErrorKey].(error)
	remember(entry.Message, err)
	return nil
}
