@echo off
rem Double-click this file to install storysofar and start it. Options are passed on to `storysofar up`.
setlocal
chcp 65001 >nul
cd /d "%~dp0"
if not exist pyproject.toml goto packed

rem Only x64 Pythons have wheels for all that we need, and the newest gets them last. Windows on ARM runs x64 too.
for %%L in ("py -V:3.14" "py -V:3.13" "py -V:3.12" "py -V:3.11" "py -V:3.15" "py -3" "python") do (
  set "launcher=%%~L"
  %%~L -c "import sysconfig, tomllib; assert sysconfig.get_platform() == 'win-amd64'" >nul 2>&1
  if not errorlevel 1 goto install
)
echo Install Python 3.11 or later, with the "64-bit" installer, from https://www.python.org/downloads/windows/ and start this file again.
echo 请先从 https://www.python.org/downloads/windows/ 用“64-bit”安装包安装 Python 3.11 或更高版本，再双击本文件.
goto failed

:packed
echo Unpack the whole ZIP first, and start this file from the unpacked folder.
echo 请先解压整个 ZIP，再从解压后的文件夹里双击本文件.
goto failed

:install
%launcher% -I -X utf8 storysofar\launch\install.py
if errorlevel 1 goto failed
.runtime\Scripts\python.exe -P -m storysofar up --open %*
if not errorlevel 1 exit /b 0

:failed
pause
exit /b 1
