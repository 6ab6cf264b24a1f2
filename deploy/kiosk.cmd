@echo off
rem Runs the server from this directory, and restarts it whenever it exits. The previous log is retained.
cd /d "%~dp0"
:restart
if exist signcast.log move /y signcast.log signcast.previous.log >nul
.venv\Scripts\signcast.exe serve --config signcast.toml >signcast.log 2>&1
rem The timeout command needs a console, which a task at boot does not have.
ping -n 3 127.0.0.1 >nul
goto restart
