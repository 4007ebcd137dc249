<?php
// A Laravel application on Debian's copy of the framework. Each test writes its schedule.php.

namespace App\Jobs {
    class SendInvoices implements \Illuminate\Contracts\Queue\ShouldQueue
    {
        use \Illuminate\Bus\Queueable;

        public function handle()
        {
            record('invoices');
        }
    }
}

namespace {
    function record(string $what)
    {
        file_put_contents(base_path('calls'), "$what ".getenv('CRONLOCK_SERVER')."\n", FILE_APPEND);
    }

    class Kernel extends Illuminate\Foundation\Console\Kernel
    {
        protected $commands = [Illuminate\Console\Scheduling\ScheduleListCommand::class];

        public function schedule(Illuminate\Console\Scheduling\Schedule $schedule)
        {
            require base_path('schedule.php');
        }

        protected function commands()
        {
            $this->command('report:send {to?}', fn ($to = null) => record("report-$to"));
            require base_path('routes/console.php');
        }
    }

    $app = new Illuminate\Foundation\Application(dirname(__DIR__));
    $app->singleton(Illuminate\Contracts\Console\Kernel::class, Kernel::class);
    $app->singleton(Illuminate\Contracts\Debug\ExceptionHandler::class, Illuminate\Foundation\Exceptions\Handler::class);

    return $app;
}
