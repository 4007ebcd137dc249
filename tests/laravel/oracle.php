<?php
// Prints which events Laravel would run at each instant on stdin, by their place in the schedule.
// As under cron, the schedule is defined anew each time, a moment after the minute has begun.

use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Support\Carbon;

require 'vendor/autoload.php';
$app = require 'bootstrap/app.php';
$kernel = $app->make(Illuminate\Contracts\Console\Kernel::class);
$kernel->bootstrap();

$due = [];
foreach (json_decode(stream_get_contents(STDIN)) as $instant) {
    Carbon::setTestNow(Carbon::createFromTimestamp($instant + 0.25, config('app.timezone')));
    $kernel->schedule($schedule = new Schedule(config('app.timezone')));
    foreach ($schedule->events() as $place => $event) {
        if ($event->isDue($app) && $event->filtersPass($app)) {
            $due[] = [$place, $instant];
        }
    }
}
echo json_encode($due);
