#include "SigncastSourceFactory.h"

#include "Misc/Parse.h"
#include "SigncastCharacter.h"
#include "SigncastComponent.h"
#include "SigncastSource.h"

TSharedPtr<ILiveLinkSource> USigncastSourceFactory::CreateSource(const FString& ConnectionString) const
{
	FString Url, Subject, Path;
	FParse::Value(*ConnectionString, TEXT("Url="), Url);
	FParse::Value(*ConnectionString, TEXT("Subject="), Subject);
	FParse::Value(*ConnectionString, TEXT("Character="), Path);
	signcast::ReceiverOptions Options;
	FParse::Bool(*ConnectionString, TEXT("Idle="), Options.idle);
	FParse::Bool(*ConnectionString, TEXT("Anchor="), Options.anchor);
	const USigncastCharacter* Character = LoadObject<USigncastCharacter>(nullptr, *Path);
	if (!Character || Character->Declaration.IsEmpty())
	{
		UE_LOG(LogTemp, Error, TEXT("Character is '%s'; expected a Signcast Character asset whose Body is set."), *Path);
		return nullptr;
	}
	return MakeShared<FSigncastSource>(Url, Options, FName(*Subject), *Character);
}

#if WITH_EDITOR
#include "AssetRegistry/AssetData.h"
#include "PropertyCustomizationHelpers.h"
#include "Widgets/Input/SButton.h"
#include "Widgets/Input/SCheckBox.h"
#include "Widgets/Input/SEditableTextBox.h"
#include "Widgets/Layout/SBox.h"
#include "Widgets/SBoxPanel.h"
#include "Widgets/Text/STextBlock.h"

TSharedPtr<SWidget> USigncastSourceFactory::BuildCreationPanel(FOnLiveLinkSourceCreated OnCreated) const
{
	const USigncastComponent* Defaults = GetDefault<USigncastComponent>();
	const TSharedRef<SEditableTextBox> Url = SNew(SEditableTextBox).Text(FText::FromString(Defaults->Url)).ToolTipText(INVTEXT("The stream's URL"));
	const TSharedRef<SEditableTextBox> Subject = SNew(SEditableTextBox).Text(FText::FromName(Defaults->Subject)).ToolTipText(INVTEXT("The subject's name"));
	const TSharedRef<SCheckBox> Idle = SNew(SCheckBox).IsChecked(ECheckBoxState::Checked)[SNew(STextBlock).Text(INVTEXT("Idle whenever nothing plays"))];
	const TSharedRef<SCheckBox> Anchor = SNew(SCheckBox)[SNew(STextBlock).Text(INVTEXT("Anchor a live source in place"))];
	const TSharedRef<FString> Path = MakeShared<FString>();
	const auto Connect = [this, OnCreated, Url, Subject, Idle, Anchor, Path]
	{
		const FString Connection = FString::Printf(TEXT("Url=\"%s\" Subject=\"%s\" Character=\"%s\" Idle=%d Anchor=%d"), *Url->GetText().ToString(), *Subject->GetText().ToString(), **Path, Idle->IsChecked() ? 1 : 0, Anchor->IsChecked() ? 1 : 0);
		if (const TSharedPtr<ILiveLinkSource> Source = CreateSource(Connection)) OnCreated.ExecuteIfBound(Source, Connection);
		return FReply::Handled();
	};
	return SNew(SBox).WidthOverride(340.f).Padding(4.f)
	[
		SNew(SVerticalBox)
		+ SVerticalBox::Slot().AutoHeight().Padding(2.f)[Url]
		+ SVerticalBox::Slot().AutoHeight().Padding(2.f)[Subject]
		+ SVerticalBox::Slot().AutoHeight().Padding(2.f)[Idle]
		+ SVerticalBox::Slot().AutoHeight().Padding(2.f)[Anchor]
		+ SVerticalBox::Slot().AutoHeight().Padding(2.f)
		[
			SNew(SObjectPropertyEntryBox)
			.AllowedClass(USigncastCharacter::StaticClass())
			.ObjectPath_Lambda([Path] { return *Path; })
			.OnObjectChanged_Lambda([Path](const FAssetData& Asset) { *Path = Asset.IsValid() ? Asset.GetObjectPathString() : FString(); })
		]
		+ SVerticalBox::Slot().AutoHeight().Padding(2.f)
		[
			SNew(SButton).Text(INVTEXT("Connect")).IsEnabled_Lambda([Path] { return !Path->IsEmpty(); }).OnClicked_Lambda(Connect)
		]
	];
}
#endif
