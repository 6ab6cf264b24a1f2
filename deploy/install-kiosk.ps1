# Run as an administrator. Installs from the wheels directory next to this file, and starts kiosk.cmd at each boot.
$ErrorActionPreference = "Stop"
Set-Location $PSScriptRoot
py -m venv .venv
.venv\Scripts\pip.exe install --no-index --find-links wheels signcast
if ($LASTEXITCODE) { throw "pip install failed with exit code $LASTEXITCODE" }
icacls . /grant "*S-1-5-19:(OI)(CI)M" /q  # Local Service writes the log

$task = @{
    TaskName  = "Signcast"
    Action    = New-ScheduledTaskAction -Execute "$PSScriptRoot\kiosk.cmd"
    Trigger   = New-ScheduledTaskTrigger -AtStartup
    Principal = New-ScheduledTaskPrincipal -UserId "NT AUTHORITY\LOCALSERVICE" -LogonType ServiceAccount
    # By default a task runs below normal priority, and is stopped after three days or on battery.
    Settings  = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -Priority 4 `
        -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries
}
Register-ScheduledTask @task -Force | Start-ScheduledTask
