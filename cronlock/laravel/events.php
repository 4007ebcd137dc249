<?php
// Boots the Laravel application in the working folder, and describes its scheduled events. It runs none.
// Each fact is a line of JSON on a descriptor of its own, because the application may print anything.
// Arguments: the descriptor, the time that the application is to see, and the end of a range from that time.

use Illuminate\Console\Events\ScheduledTaskFailed;
use Illuminate\Console\Events\ScheduledTaskFinished;
use Illuminate\Console\Events\ScheduledTaskStarting;
use Illuminate\Console\Scheduling\Event;
use Illuminate\Support\Carbon;

[, $descriptor, $from, $to] = array_pad($argv, 4, null);
$facts = fopen("php://fd/$descriptor", 'w');
$report = fn (array $fact) => fwrite($facts, json_encode($fact, JSON_INVALID_UTF8_SUBSTITUTE)."\n");

// A filter or callback: which method of the event made it, and the values that it holds.
function cronlock_describe($value, Event $event)
{
    if ($value instanceof DateTimeInterface) {
        return $value->format('H:i:s e');
    }
    if (! $value instanceof Closure) {
        return is_string($value) ? $value : null;
    }
    $closure = new ReflectionFunction($value);
    // The closure's own class, because a subclass does not list its parent's private methods.
    $class = $closure->getClosureScopeClass();
    foreach ($class && $class->isInstance($event) ? $class->getMethods() : [] as $method) {
        $lines = range($method->getStartLine(), $method->getEndLine());
        if ($method->getFileName() === $closure->getFileName() && in_array($closure->getStartLine(), $lines)) {
            $held = array_map(fn ($inner) => cronlock_describe($inner, $event), $closure->getStaticVariables());
            return ['method' => $method->name] + $held;
        }
    }
    return null;
}

function cronlock_is_due(Event $event, string $expression, int $minute): bool
{
    $copy = (clone $event)->cron($expression)->environments([])->evenInMaintenanceMode();
    Carbon::setTestNow(Carbon::createFromTimestamp($minute, date_default_timezone_get()));
    return $copy->isDue(app());
}

// isDue is slow, so it is asked only about those minutes of each hour that the first field allows.
function cronlock_due_minutes(Event $event, int $from, int $to): array
{
    $hourly = (new Cron\CronExpression($event->expression))->getExpression(0).' * * * *';
    $due = [];
    foreach (range($from, $from + 3540, 60) as $first) {
        $is_allowed = cronlock_is_due($event, $hourly, $first);
        for ($minute = $first; $is_allowed && $minute < $to; $minute += 3600) {
            if (cronlock_is_due($event, $event->expression, $minute)) {
                $due[] = $minute;
            }
        }
    }
    return $due;
}

function cronlock_event(Event $event, ?string $from, ?string $to): array
{
    $hidden = fn (string $name) => (fn () => $this->$name ?? null)->call($event);
    $described = fn (string $name) => array_map(fn ($each) => cronlock_describe($each, $event), $hidden($name));
    $callback = $hidden('callback') instanceof Closure ? new ReflectionFunction($hidden('callback')) : null;
    $zone = $event->timezone ?: date_default_timezone_get();
    return [
        'command' => $event->command ?? '',
        'description' => (string) $event->description,
        'source' => $callback ? basename($callback->getFileName()).':'.$callback->getStartLine() : '',
        'expression' => $event->expression,
        'repeat_seconds' => $event->repeatSeconds ?? null,
        'zone' => $zone instanceof DateTimeZone ? $zone->getName() : $zone,
        'user' => (string) $event->user,
        'environments' => array_values($event->environments),
        'even_in_maintenance' => $event->evenInMaintenanceMode,
        'on_one_server' => $event->onOneServer,
        'without_overlapping' => $event->withoutOverlapping,
        'lock_minutes' => (int) $event->expiresAt,
        'lock_name' => $event->withoutOverlapping ? $event->mutexName() : '',
        'lock_driver' => config('cache.stores.'.($event->mutex->store ?? config('cache.default')).'.driver'),
        'in_background' => $event->runInBackground,
        'output' => (string) $event->output,
        'appends' => (bool) $event->shouldAppendOutput,
        'filters' => $described('filters'),
        'rejects' => $described('rejects'),
        'before' => $described('beforeCallbacks'),
        'after' => $described('afterCallbacks'),
        'due' => $to ? cronlock_due_minutes($event, (int) $from, (int) $to) : [],
    ];
}

try {
    // Some packages add their events only for this command.
    $_SERVER['argv'] = ['artisan', 'schedule:run'];
    define('LARAVEL_START', microtime(true));
    require './vendor/autoload.php';
    foreach (array_filter(['.env', '.env.'.getenv('APP_ENV')], 'is_file') as $file) {
        $report(['env' => (object) Dotenv\Dotenv::parse(file_get_contents($file))]);
    }
    if ($from) {
        Carbon::setTestNow(Carbon::createFromTimestamp($from));
    }
    $app = require './bootstrap/app.php';
    // This also starts Artisan, which is when `withSchedule` adds its events.
    $commands = $app->make(Illuminate\Contracts\Console\Kernel::class)->all();
    $events = array_values($app->make(Illuminate\Console\Scheduling\Schedule::class)->events());
    $announced = [ScheduledTaskStarting::class, ScheduledTaskFinished::class, ScheduledTaskFailed::class];
    $report(['application' => [
        'base_path' => $app->basePath(),
        'zone' => date_default_timezone_get(),
        'days_in_month' => Carbon::now()->daysInMonth,
        'artisan' => Illuminate\Console\Application::formatCommandString(''),
        'commands' => array_keys($commands),
        'config_is_cached' => $app->configurationIsCached(),
        'has_listeners' => (bool) array_filter($announced, [$app['events'], 'hasListeners']),
        'events' => array_map(fn ($event) => cronlock_event($event, $from, $to), $events),
    ]]);
} catch (Throwable $error) {
    $place = $error->getFile().':'.$error->getLine();
    $report(['error' => ['kind' => get_class($error), 'message' => $error->getMessage(), 'place' => $place]]);
}
